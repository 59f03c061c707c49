"""How a backward pass adds up gradients (DISTWAR), and finding the fastest way by timing it."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from nerfcore.kernels.constants import names_in
from nerfcore.kernels.timing import Timeline

log = logging.getLogger(__name__)

VARIANTS = names_in("variant")
_THRESHOLDS = {"serialized": (2, 8, 16, 24), "butterfly": (0, 2, 4, 8, 16, 24)}

_LONGEST_GAP, _SHORTEST_GAP = 2000, 100  # passes between two tunings
_NOTABLE_CHANGE = 1.5  # of the size of the work
_TRIALS = 3


class Accumulation(NamedTuple):
    variant: str
    threshold: int = 0

    def __str__(self) -> str:
        return f"{self.variant}/{self.threshold}" if self.variant in _THRESHOLDS else self.variant

    @property
    def arguments(self) -> tuple[int, int]:
        return VARIANTS.index(self.variant), self.threshold


def candidates(
    variant: str = "auto", threshold: int | None = None, offered: Sequence[str] = VARIANTS
) -> list[Accumulation]:
    """The variants and thresholds that the settings allow."""
    return [
        Accumulation(name, each)
        for name in (offered if variant == "auto" else [variant])
        for each in (
            (threshold,)
            if name in _THRESHOLDS and threshold is not None
            else _THRESHOLDS.get(name, (0,))
        )
    ]


class Tuner:
    """Keeps the fastest candidate, and times them again periodically or when the work changes."""

    def __init__(self, what: str, choices: list[Accumulation], timeline: Timeline) -> None:
        self._what, self._choices, self._timeline = what, choices, timeline
        self.choice = choices[0]
        self.passes = 0
        self._recent: deque[int] = deque(maxlen=_SHORTEST_GAP // 2)
        self._tuned_at, self._tuned_size = -_LONGEST_GAP, 0
        self.is_due = False
        self._allowed: bool | None = None  # None: whenever it is due

    def allow(self, now: bool) -> None:
        """From the first call on, it tunes only when told to: once, in the next pass."""
        self._allowed, self.is_due = now, False

    def before_pass(self, size: int, trial: Callable[[Accumulation], object]) -> bool:
        """Time the candidates if that is due, and return whether it was.

        `trial` runs the coming pass with one candidate and discards the result. Passes vary in
        size, and only the large ones are timed.
        """
        gap = self.passes - self._tuned_at
        self.passes += 1
        self._recent.append(size)
        largest = max(self._recent)
        changed = max(largest, self._tuned_size) > _NOTABLE_CHANGE * min(largest, self._tuned_size)
        due = gap >= (_SHORTEST_GAP if changed else _LONGEST_GAP)
        self.is_due |= len(self._choices) > 1 and due and _NOTABLE_CHANGE * size >= largest
        if not (self.is_due if self._allowed is None else self._allowed):
            return False
        self.is_due, self._allowed = False, self._allowed and False
        seconds = {choice: self._seconds(trial, choice) for choice in self._choices}
        self.choice = min(seconds, key=seconds.__getitem__)
        self._tuned_at, self._tuned_size = self.passes - 1, largest
        timings = ", ".join(f"{choice} {1000 * s:.2f}" for choice, s in seconds.items())
        log.info("%s accumulates by %s. In ms: %s", self._what, self.choice, timings)
        return True

    def rule_out(self, variant: str) -> bool:
        """Drop a variant, unless it is the only one. Returns whether it was in use."""
        self._choices = [c for c in self._choices if c.variant != variant] or self._choices
        if dropped := self.choice not in self._choices:
            self.choice, self._tuned_at = self._choices[0], -_LONGEST_GAP
        return dropped

    def _seconds(self, trial: Callable[[Accumulation], object], choice: Accumulation) -> float:
        marks = [self._timeline.mark()]
        try:
            for _ in range(_TRIALS):
                trial(choice)
                marks.append(self._timeline.mark())
        except torch.OutOfMemoryError:
            return math.inf
        return min(map(self._timeline.seconds, marks, marks[1:]))
