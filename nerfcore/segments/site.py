"""The heights to which a survey's model is kept, in the coarse stage and in every cell.

Left free, splats sink to many times the ground's depth, where they paint the light that moves with
the camera. A rendered depth is then mostly theirs. Others rise to the cameras, and fog any view
from higher up.
"""

import numpy as np
from torch import Tensor

from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.region import Chosen, Region
from nerfcore.segments.plan import Plan, sampled_points
from nerfcore.segments.terrain import Terrain

_STRAYS = 0.001  # of the points, at each end
_BELOW, _ABOVE = 5, 0.25  # the points, in usual depths, as is the next
_LARGEST_SCALE = 3


class SiteRegion(Region):
    """The whole of a scene that is cut into segments."""

    def __init__(self, cache: Cache, plan: Plan, point_based: bool) -> None:
        self.backdrop, self._up, depth = plan.backdrop, plan.ground.axes[2], cache.bounds.depth
        self._terrain, self._heights, self._largest = None, None, _LARGEST_SCALE * depth
        if plan.backdrop and not point_based:
            self._terrain = Terrain(plan.ground, sampled_points(cache), depth)
        if plan.from_above and not plan.backdrop:
            low, high = np.quantile(sampled_points(cache) @ self._up, [_STRAYS, 1 - _STRAYS])
            self._heights = float(low - _BELOW * depth), float(high + _ABOVE * depth)

    def may_be_occupied(self, points: Float64, radii: Float64) -> Chosen:
        if self._terrain:
            return self._terrain.near(points, radii)
        return super().may_be_occupied(points, radii)

    def confine(self, means: Tensor) -> bool:
        if self._heights is None:
            return False
        x, y, z = self._up.tolist()
        heights = means[:, 0] * x + means[:, 1] * y + means[:, 2] * z
        change = heights.clamp(*self._heights) - heights
        for axis, along in enumerate((x, y, z)):
            means[:, axis] += along * change
        return True

    def largest_scales(self, means: Tensor) -> Tensor | None:
        return means.new_full((len(means),), self._largest) if self._heights else None
