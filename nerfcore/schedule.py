"""What is a function of the seed and the step, for every method."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from nerfcore.config.run import Run


class Draw(IntEnum):
    """What a random number is for. Values are part of a seed's meaning: only add to them."""

    ORDER = 0
    START = 1
    BACKGROUND = 2
    DENSIFY = 3
    NOISE = 4
    RAYS = 5
    GRID = 6
    SEEDS = 7
    PLUGIN = 8


def generator(seed: int, draw: Draw, step: int = 0, shard: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, draw, step, shard] if shard else [seed, draw, step])


def shuffled(seed: int, count: int, place: int) -> int:
    """An endless sequence in which each epoch holds every number below `count` once."""
    return _epoch(seed, count, place // count)[place % count]


@lru_cache(maxsize=4)
def _epoch(seed: int, count: int, epoch: int) -> list[int]:
    return list(map(int, generator(seed, Draw.ORDER, epoch).permutation(count)))


def passes(steps: range, period: int) -> bool:
    """Whether these steps take the count of finished ones to or past a multiple of `period`."""
    return steps.stop // period > steps.start // period


def halvings(run: Run, step: int) -> int:
    """How often the resolution is still to double."""
    total, steps = run.progressive_resolution, run.steps
    if run.progressive_until is None:
        return max(0, total - 3 * total * step // steps)
    return max(0, total - int(total * step / (run.progressive_until * steps)))
