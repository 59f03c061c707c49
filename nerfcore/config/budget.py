"""What a run's `auto` keys are worked out from. docs/budgets.md explains the rules."""

import math
from dataclasses import dataclass
from typing import Self

from nerfcore.config.auto import AUTO, OrAuto
from nerfcore.config.run import Run

_USUAL_OVERLAP = 8  # views of a surface. Few, so that a guess errs on the large side
# By the clock, when the study is planned, and by the coarse stage.
_SETTLED_ELSEWHERE = "checkpoint_every", "segments", "coarse_steps"


@dataclass(frozen=True)
class Coverage:
    """What a scene's training views show."""

    views: int
    longest_side: int
    pixels: int  # that show what is to be reconstructed
    distinct_pixels: int  # each counted as one over the number of views that see its surface
    points: int
    start: int = 0  # splats of the model that the run starts from

    @classmethod
    def guessed(cls, views: int, longest_side: int) -> Self:
        """Before any photo has been opened."""
        pixels = round(views * 0.75 * longest_side**2)
        return cls(views, longest_side, pixels, pixels // min(views, _USUAL_OVERLAP), 0)

    def share(self, parts: int) -> Self:
        """Of one of so many cells, whose views overlap its neighbours'."""
        views = min(self.views, math.ceil(2 * self.views / parts))
        amounts = (-(-n // parts) for n in (self.pixels, self.distinct_pixels, self.points))
        pixels, distinct_pixels, points = amounts
        start = min(self.start, 2 * self.start // parts)
        return type(self)(views, self.longest_side, pixels, distinct_pixels, points, start)

    @property
    def detail(self) -> float:
        """It grows with the surface, and more slowly with the views that pin each part down."""
        return math.sqrt(self.pixels * self.distinct_pixels)


def auto_keys(run: Run) -> list[str]:
    """The keys that are `auto`, and that a job settles when its training starts."""
    fields = type(run).model_fields
    return [
        key
        for key, value in run
        if any(isinstance(note, OrAuto) for note in fields[key].metadata)
        and value == AUTO
        and key not in _SETTLED_ELSEWHERE
    ]


def rounded(value: float) -> int:
    """To two digits, so that rounding on another machine changes no budget."""
    return int(float(f"{value:.2g}"))
