"""The numbers for a run's `auto` keys, from its capture. docs/budgets.md explains the rules."""

import math
from dataclasses import dataclass
from typing import Self

from nerfcore.config.auto import AUTO
from nerfcore.config.run import Run, SplatRun
from nerfcore.methods.field.settings import FieldRun

_USUAL_OVERLAP = 8  # views of a surface. Few, so that a guess errs on the large side
_TABLES = 2.5  # times the state, at the peak: a checkpoint's copy, a step's buffers, the allocator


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


@dataclass(frozen=True)
class _Effort:
    splats_per_detail: float
    fewest_splats: int
    fewest_steps: int
    steps_per_root_splat: float
    epochs: int
    fewest_field_steps: int
    hash_sizes: tuple[int, int]  # the least and the most, as powers of two
    fewest_cells: int  # of the finest hash level
    fewest_march_steps: int


_QUICK = _Effort(0.026, 80_000, 4200, 7, 20, 3000, (17, 20), 1024, 384)
_FULL = _Effort(0.07, 250_000, 14_000, 10, 60, 20_000, (19, 22), 4096, 1024)
_SMALL_DETAIL = 8e6  # up to which a field takes the fewest steps


def auto_keys(run: Run) -> list[str]:
    """But for `checkpoint_every`, which goes by the clock."""
    return [key for key, value in run if value == AUTO and key != "checkpoint_every"]


def budget(run: Run, coverage: Coverage, memory_bytes: int | None = None) -> dict[str, int]:
    """A number for each of `auto_keys`. `memory_bytes` is what the model may take in all."""
    effort = _QUICK if run.preset == "quick" else _FULL
    if isinstance(run, SplatRun):
        numbers = _splats(run, coverage, effort, memory_bytes)
    else:
        assert isinstance(run, FieldRun)
        numbers = _field(run, coverage, effort)
    return {key: numbers[key] for key in auto_keys(run)}


def wanted_splats(run: SplatRun, coverage: Coverage) -> int:
    """With room for the scene's own points, and for growth."""
    effort = _QUICK if run.preset == "quick" else _FULL
    by_detail = effort.splats_per_detail * coverage.detail
    return max(
        _rounded(max(effort.fewest_splats, by_detail, 1.5 * coverage.points)), coverage.start
    )


def splat_bytes(run: SplatRun) -> int:
    """The most that training holds for each splat."""
    row = 64 * (run.sh_degree + 1)
    gradient = row * (run.batch_size > 1 or run.rank_strategy == "ddp" or run.densify == "mcmc")
    return round(_TABLES * (row + 2 * (64 if run.shared_sh_moment else row)) + gradient)


def _splats(
    run: SplatRun, coverage: Coverage, effort: _Effort, memory_bytes: int | None
) -> dict[str, int]:
    splats = wanted_splats(run, coverage)
    if memory_bytes is not None:
        splats = min(splats, memory_bytes // splat_bytes(run) // 1000 * 1000)
    splats = _given(run.max_gaussians, splats)
    by_splats = effort.steps_per_root_splat * math.sqrt(splats)
    steps = _rounded(max(effort.fewest_steps, by_splats, effort.epochs * coverage.views))
    steps = _given(run.steps, steps)
    return {
        "max_gaussians": splats,
        "steps": steps,
        "seed_points": _rounded(max(30_000, splats / 5)),
        "random_points": _rounded(max(30_000, splats / 5)),
        # A round should have heard from every view, and a run needs enough rounds.
        "densify_every": max(100, min(coverage.views, steps // 30)),
    }


def _field(run: FieldRun, coverage: Coverage, effort: _Effort) -> dict[str, int]:
    fewest_steps = effort.fewest_field_steps
    if run.preset != "quick":  # the published recipes' lengths
        fewest_steps = {"mlp": 50_000, "dynamic": 30_000}.get(run.model, fewest_steps)
    least, most = effort.hash_sizes
    side = coverage.longest_side
    return {
        "steps": _rounded(fewest_steps * max(1, math.sqrt(coverage.detail / _SMALL_DETAIL))),
        "hash_log2_size": min(max(least, round(math.log2(coverage.distinct_pixels / 8))), most),
        # Contraction leaves half of the cells to the main cube, where one should match a pixel.
        "hash_resolution": min(max(effort.fewest_cells, 2 ** round(math.log2(2.5 * side))), 32_768),
        "march_steps": max(effort.fewest_march_steps, min(side // 2 // 128 * 128, 4096)),
    }


def _given(value: int, otherwise: int) -> int:
    return otherwise if value == AUTO else value


def _rounded(value: float) -> int:
    """To two digits, so that rounding on another machine changes no budget."""
    return int(float(f"{value:.2g}"))
