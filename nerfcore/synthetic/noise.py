"""Repeatable randomness that is a function of position."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from nerfcore.synthetic.arrays import Floats, mix, ramp

_TABLE_SIZE = 1 << 16
_STRIDES = (1, 283, 24_691)


@cache
def _table() -> Floats:
    # Raw bits, because NumPy keeps those stable across releases but not its distributions.
    bits = np.random.PCG64(7).random_raw(_TABLE_SIZE)
    return (bits >> np.uint64(40)).astype(np.float32) / (1 << 24)


def _lookup(keys: NDArray[np.intp]) -> Floats:
    return _table().take(keys & (_TABLE_SIZE - 1))


def _keys(cells: tuple[Floats, ...], seed: int) -> NDArray[np.intp]:
    keys = np.full(cells[0].shape, seed * 7919, np.intp)
    for cell, stride in zip(cells, _STRIDES, strict=False):
        keys += cell.astype(np.intp) * stride
    return keys


def cell_random(*cells: Floats, seed: int) -> Floats:
    """A number in [0, 1) for each cell of a lattice, given its whole-number coordinates."""
    return _lookup(_keys(cells, seed))


def smooth_noise(points: Floats, seed: int) -> Floats:
    """Value noise in [0, 1) with features of about unit size, in up to three dimensions."""
    cells = np.floor(points)
    weights = ramp(points - cells, 0, 1)

    def blend(keys: NDArray[np.intp], axis: int) -> Floats:
        if axis == len(points):
            return _lookup(keys)
        return mix(blend(keys, axis + 1), blend(keys + _STRIDES[axis], axis + 1), weights[axis])

    return blend(_keys(tuple(cells), seed), 0)


def fractal_noise(points: Floats, seed: int, octaves: int = 3) -> Floats:
    """Octaves of `smooth_noise`, centred on 0.5."""
    total = np.zeros_like(points[0])
    for octave in range(octaves):
        total += smooth_noise(points * 2.07**octave + 0.37 * octave, seed + octave) * 0.55**octave
    scaled: Floats = total / sum(0.55**octave for octave in range(octaves))
    return scaled
