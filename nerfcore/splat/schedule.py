"""When things happen. Steps count views, so that the batch size moves nothing."""

from enum import IntEnum

import numpy as np

from nerfcore.config.run import SplatRun


class Draw(IntEnum):
    """What a random number is for. Values are part of a seed's meaning: only add to them."""

    START = 1
    BACKGROUND = 2
    DENSIFY = 3
    NOISE = 4


def generator(run: SplatRun, draw: Draw, step: int = 0) -> np.random.Generator:
    return np.random.default_rng([run.seed, draw, step])


def passes(steps: range, period: int) -> bool:
    """Whether these steps take the count of finished ones to or past a multiple of `period`."""
    return steps.stop // period > steps.start // period


def active_degree(run: SplatRun, step: int) -> int:
    return min(run.sh_degree, 30 * step // run.steps)


def position_rate(run: SplatRun, step: int) -> float:
    """In scene extents."""
    decay: float = (run.position_lr_final / run.position_lr) ** (step / run.steps)
    return run.position_lr * decay


class DensifyWindow:
    def __init__(self, run: SplatRun, default_until: float) -> None:
        self.period = max(1, min(run.densify_every, run.steps // 20))
        self.start = run.steps // 60
        # New splats need some steps to settle before the end.
        self.stop = min(int((run.densify_until or default_until) * run.steps), run.steps - 1)

    def left_after(self, steps: range) -> int:
        return self.stop // self.period - steps.stop // self.period

    def is_due(self, steps: range) -> bool:
        return self.start < steps.stop <= self.stop and passes(steps, self.period)
