"""The heights to which a survey's model is kept, in the coarse stage and in every cell.

Left free, splats sink to many times the ground's depth, where they paint the light that moves with
the camera. A rendered depth is then mostly theirs.
"""

import numpy as np
from torch import Tensor

from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.region import Chosen, Region
from nerfcore.segments.plan import Plan, sampled_points
from nerfcore.segments.terrain import Terrain

_STRAYS = 0.001  # of the points
_BELOW_THE_LOWEST = 6  # in usual depths


class SiteRegion(Region):
    """The whole of a scene that is cut into segments."""

    def __init__(self, cache: Cache, plan: Plan, point_based: bool) -> None:
        self.backdrop, self._up = plan.backdrop, plan.ground.axes[2]
        self._terrain, self._floor = None, None
        if plan.backdrop and not point_based:
            self._terrain = Terrain(plan.ground, sampled_points(cache), cache.bounds.depth)
        if plan.from_above and not plan.backdrop:
            lowest = np.quantile(sampled_points(cache) @ self._up, _STRAYS)
            self._floor = float(lowest - _BELOW_THE_LOWEST * cache.bounds.depth)

    def may_be_occupied(self, points: Float64, radii: Float64) -> Chosen:
        if self._terrain:
            return self._terrain.near(points, radii)
        return super().may_be_occupied(points, radii)

    def lift(self, means: Tensor) -> bool:
        if self._floor is None:
            return False
        x, y, z = self._up.tolist()
        below = (self._floor - means[:, 0] * x - means[:, 1] * y - means[:, 2] * z).clamp_(min=0)
        for axis, along in enumerate((x, y, z)):
            means[:, axis] += along * below
        return True
