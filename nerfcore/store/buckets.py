"""Items sorted into the tiles of an endless grid, in scratch space."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nerfcore.store.scratch import ScratchArrays

Tile = tuple[int, ...]


class Buckets:
    def __init__(self, dtype: DTypeLike, side: float, margin: float) -> None:
        """A tile also holds the items within `margin` of it, which is at most half its side."""
        self._arrays, self._numbers = ScratchArrays(0, dtype), dict[Tile, int]()
        self._side, self._margin = side, margin

    def add(self, places: NDArray[Any], items: NDArray[Any]) -> None:
        """`places` are (items, axes)."""
        low, high = ((places + s * self._margin) // self._side for s in (-1, 1))
        for steps in product((0, 1), repeat=places.shape[1]):
            chosen = np.flatnonzero((low + steps <= high).all(axis=1))
            tiles, labels = unique_rows((low[chosen] + steps).astype(np.int64))
            numbers = np.array([self._number(tuple(tile)) for tile in tiles.tolist()], np.intp)
            self._arrays.distribute(numbers[labels], items[chosen])

    def __iter__(self) -> Iterator[tuple[Tile, NDArray[Any]]]:
        """In the order of the tiles."""
        for tile, number in sorted(self._numbers.items()):
            yield tile, self._arrays.read(number)

    def _number(self, tile: Tile) -> int:
        if tile not in self._numbers:
            self._numbers[tile] = self._arrays.add_array()
        return self._numbers[tile]


def unique_rows(rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """And which of them each row is. It is many times as fast as `np.unique` along an axis."""
    if not len(rows):
        return rows, np.empty(0, np.intp)
    low = rows.min(axis=0)
    shape = rows.max(axis=0) - low + 1
    keys, labels = np.unique(
        np.ravel_multi_index(tuple((rows - low).T), shape), return_inverse=True
    )
    return np.column_stack(np.unravel_index(keys, shape)) + low, labels
