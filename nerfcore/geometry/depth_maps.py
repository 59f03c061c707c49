"""How far off a view's surfaces are, roughly, from the scene's points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.spatial import KDTree

from nerfcore.geometry.bounds import FEWEST_POINTS
from nerfcore.geometry.camera import Camera, Float64

_MOST_POINTS = 200_000
_ROOM = 0.2  # that a surface gets beyond its range, as the log of a ratio of distances
_OUTVOTED = 4
_HIDDEN_BEHIND = 0.1  # of the depth
_NEIGHBOURS = 10  # many, since a plain surface has few points, and those behind it show through
_BLANK = 0.1  # radians from any point, past which a pixel may show the sky
_STEEPEST = 2  # change of log depth for each radian from the nearest point
_FINEST_GRID, _MOST_CELLS = 128, 1_000_000  # a side of one view's; and of all views'


@dataclass(frozen=True, eq=False)
class Projected:
    """The points in a camera's view. Some are hidden behind others."""

    indices: NDArray[np.int64]
    pixels: Float64  # (N, 2)
    depths: Float64  # along the optical axis

    @classmethod
    def of(cls, points: Float64, camera: Camera) -> "Projected":
        pixels, seen = camera.project(points)
        indices = np.flatnonzero(seen)
        return cls(indices, pixels[indices], (points[indices] - camera.center) @ camera.forward)

    def bins(self, camera: Camera, size: float) -> NDArray[np.int64]:
        """Each point's square of so many pixels a side, numbered row by row."""
        x, y = (self.pixels // size).astype(np.int64).T
        return np.asarray(y * int(camera.width // size + 1) + x)

    def front_points(self, camera: Camera, size: float) -> NDArray[np.int64]:
        """For each square that has any, the one a quarter of the way from the nearest."""
        bins = self.bins(camera, size)
        order = np.lexsort([self.depths, bins])
        _, firsts, counts = np.unique(bins[order], return_index=True, return_counts=True)
        return np.asarray(order[firsts + counts // 4])

    def unhidden(self, camera: Camera, size: float) -> NDArray[np.bool_]:
        """Which lie little behind their square's front."""
        fronts = self.front_points(camera, size)
        square = np.unique(self.bins(camera, size), return_inverse=True)[1]
        return np.asarray(self.depths <= (1 + _HIDDEN_BEHIND) * self.depths[fronts][square])


class DepthRanges:
    """For a grid over each view: the distances along its rays between which the surface lies."""

    def __init__(self, cameras: Mapping[int, Camera], points: Float64) -> None:
        self._cameras, points = cameras, points[:: len(points) // _MOST_POINTS + 1]
        self._side = side = min(_FINEST_GRID, max(8, int((_MOST_CELLS / len(cameras)) ** 0.5)))
        self._slots, self._sizes = np.zeros(max(cameras) + 1, np.int64), np.ones((2, len(cameras)))
        self._ranges = np.empty((2, len(cameras), side, side), np.float32)
        for slot, (view, camera) in enumerate(cameras.items()):
            self._slots[view], self._sizes[:, slot] = slot, (camera.width, camera.height)
            self._ranges[:, slot] = _distance_range(camera, points, side)

    def at(
        self, views: NDArray[np.int64], x: NDArray[np.int64], y: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """(2, N): the logs of the least and the greatest distance, for these pixels."""
        slots = self._slots[views]
        across, down = ((np.stack([x, y]) + 0.5) / self._sizes[:, slots] * self._side).astype(int)
        return np.asarray(self._ranges[:, slots, down, across])

    def of_views(self, views: Sequence[int]) -> NDArray[np.float32]:
        """(views, side, side, 2): the grids that `at` reads."""
        return np.ascontiguousarray(np.moveaxis(self._ranges[:, self._slots[list(views)]], 0, -1))

    def may_be_occupied(self, centers: Float64, radii: Float64) -> NDArray[np.bool_]:
        """Which balls some view puts a surface in, unless far more views see through them."""
        holding, through = np.zeros((2, len(centers)), np.int32)
        across = np.ascontiguousarray(centers.T)
        for camera, (near, far) in zip(
            self._cameras.values(), self._ranges.swapaxes(0, 1), strict=True
        ):
            x, y, z = camera.rotation @ across + camera.translation[:, None]
            x, y = camera.fx * x + camera.cx * z, camera.fy * y + camera.cy * z
            rim = radii * np.hypot(camera.fx, camera.width)
            inside = (x > -rim) & (x < camera.width * z + rim) & (z > 0)
            seen = np.flatnonzero(inside & (y > -rim) & (y < camera.height * z + rim))
            column, row = (
                (along[seen] / z[seen] * (self._side / size)).clip(0, self._side - 1).astype(int)
                for along, size in ((x, camera.width), (y, camera.height))
            )
            distance = np.linalg.norm(centers[seen] - camera.center, axis=1)
            least = np.exp(minimum_filter(near, 3) - _ROOM)[row, column]
            most = np.exp(maximum_filter(far, 3) + _ROOM)[row, column]
            in_front = distance + radii[seen] < least
            through[seen] += in_front
            holding[seen] += ~in_front & (distance - radii[seen] < most)
        return np.asarray((holding > 0) & (through <= _OUTVOTED * holding))


@dataclass(frozen=True, eq=False)
class NearestPoints:
    """For a grid over a view: the unhidden points that lie nearest to each cell in the image."""

    log_depths: Float64  # (side, side, neighbours)
    gaps: Float64  # (side, side): pixels to the nearest
    rays: Float64  # (side, side, 3), in the camera's axes, at a depth of 1

    @classmethod
    def of(cls, points: Float64, camera: Camera, side: int) -> "NearestPoints | None":
        """None if the view has too few."""
        seen = Projected.of(points, camera)
        if len(seen.depths) < FEWEST_POINTS:
            return None
        square = (_NEIGHBOURS * camera.width * camera.height / len(seen.depths)) ** 0.5
        shown = seen.unhidden(camera, square)
        centers = (np.indices((side, side))[::-1].transpose(1, 2, 0) + 0.5) / side
        centers *= camera.width, camera.height
        gaps, nearest = KDTree(seen.pixels[shown]).query(centers, _NEIGHBOURS)
        depths = np.log(seen.depths[shown])[nearest.clip(max=shown.sum() - 1)]
        slopes = (centers - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        return cls(depths, gaps[..., 0], np.insert(slopes, 2, 1, axis=2))

    def log_range(self, camera: Camera, steepest: float, may_be_sky: ArrayLike = True) -> Float64:
        """(2, side, side). It widens by `steepest` for each radian from the nearest point."""
        slack = 0.01 + steepest * self.gaps / camera.fx
        is_open = (self.gaps > _BLANK * camera.fx) & np.asarray(may_be_sky)
        far = np.where(is_open, np.inf, self.log_depths.max(2) + slack)
        return np.stack([self.log_depths.min(2) - slack, far])


def _distance_range(camera: Camera, points: Float64, side: int) -> Float64:
    if not (nearest := NearestPoints.of(points, camera, side)):
        return np.stack([np.full((side, side), -np.inf), np.full((side, side), np.inf)])
    along_ray = 0.5 * np.log1p(np.square(nearest.rays[..., :2]).sum(2))
    return np.asarray(nearest.log_range(camera, _STEEPEST) + along_ray)
