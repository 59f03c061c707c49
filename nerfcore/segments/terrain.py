"""Between which heights a survey's surface lies.

A field can paint plain ground at any height. Its neighbour would choose another, and hide it.
"""

import numpy as np
from scipy.ndimage import distance_transform_edt, maximum_filter, minimum_filter

from nerfcore.geometry.camera import Float64
from nerfcore.geometry.region import Chosen
from nerfcore.segments.cells import Ground

_BIN, _MARGIN = 0.12, 0.04  # as shares of the scene's usual depth
_STRAYS = 0.03  # of a bin's points, at each end
_MOST_BINS = 1024  # a side


class Terrain:
    def __init__(self, ground: Ground, points: Float64, usual_depth: float) -> None:
        self._ground, places, heights = ground, ground.places(points), ground.heights(points)
        self._corner, spread = places.min(axis=0), np.ptp(places, axis=0)
        self._bin = max(_BIN * usual_depth, spread.max() / _MOST_BINS)
        self._shape = (spread // self._bin).astype(int) + 1
        bins = np.ravel_multi_index(self._bins(points), self._shape)
        order = np.lexsort([heights, bins])
        filled, firsts, counts = np.unique(bins[order], return_index=True, return_counts=True)
        low, high = np.full((2, *self._shape), np.nan)
        strays = np.ceil(_STRAYS * (counts - 2).clip(min=0)).astype(int)
        low.flat[filled] = heights[order][firsts + strays]
        high.flat[filled] = heights[order][firsts + counts - 1 - strays]
        nearest = tuple(distance_transform_edt(np.isnan(low), return_indices=True)[1])
        self._low = minimum_filter(low[nearest], 3) - _MARGIN * usual_depth
        self._high = maximum_filter(high[nearest], 3) + _MARGIN * usual_depth

    def near(self, points: Float64, radii: Float64) -> Chosen:
        bins, heights = self._bins(points), self._ground.heights(points)
        return np.asarray(
            (heights + radii >= self._low[bins]) & (heights - radii <= self._high[bins])
        )

    def _bins(self, points: Float64) -> tuple[np.ndarray, ...]:
        along = (self._ground.places(points) - self._corner) // self._bin
        return tuple(along.clip(0, self._shape - 1).astype(int).T)
