"""The coordinates in which a field lives, found from the cameras and points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nerfcore.geometry.bounds import FEWEST_POINTS, Bounds, distances_seen, framed_radius
from nerfcore.geometry.camera import Camera, Float64

_MOST_LEVELS = 8


@dataclass(frozen=True)
class Space:
    """The scene's point X is at (X - center) / radius, which puts its main part in the cube ±1."""

    center: tuple[float, float, float]
    radius: float
    near: float  # in the field's units, as is the next
    depth: float  # at which cameras usually see the scene
    levels: int  # rays end at the cube ±2^(levels - 1)
    backdrop: tuple[float, float, float] | None = None  # what shows where no photo has looked

    @property
    def bounded(self) -> bool:
        return self.levels == 1

    @property
    def outer_box(self) -> tuple[float, ...]:
        return (-(2.0 ** (self.levels - 1)),) * 3 + (2.0 ** (self.levels - 1),) * 3


def field_space(
    cameras: Sequence[Camera],
    points: Float64,
    bounds: Bounds,
    cut_out: bool,
    focus: Float64 | None = None,
) -> Space:
    """`cut_out` says that alpha has removed everything but an object.

    The main cube goes round the points of `focus`, if it is given and has enough.
    """
    centers = np.array([camera.center for camera in cameras])
    center, radius = bounds.center, 1.05 * framed_radius(cameras, bounds)
    near, beyond = 0.1 * bounds.depth, 2 * bounds.depth
    if len(points) >= FEWEST_POINTS:
        main = points if focus is None or len(focus) < FEWEST_POINTS else focus
        trim, margin = (0.005, 1.25) if cut_out else (0.03, 1.05)
        low, high = np.quantile(main, [trim, 1 - trim], axis=0)
        if radius_of_points := margin * float((high - low).max()) / 2:
            center, radius = (low + high) / 2, radius_of_points
        # A distant background is left to the outer levels, or it would take the detail.
        if not cut_out and radius > (spread := abs(centers - bounds.center).max()) > 0:
            center, radius = bounds.center, float(spread)
        beyond = 1.5 * float(np.quantile(abs(points - center).max(axis=1), 0.999))
        if len(seen := distances_seen(cameras, points)):
            near = 0.5 * float(np.quantile(seen, 0.01))
    outermost = max(beyond, abs(centers - center).max()) / radius
    levels = 1 if cut_out else min(max(1 + math.ceil(math.log2(outermost)), 2), _MOST_LEVELS)
    x, y, z = center.tolist()
    return Space((x, y, z), radius, near / radius, bounds.depth / radius, levels)


def seen_by_any(
    cameras: Sequence[Camera], space: Space, centers: Float64, radii: Float64
) -> NDArray[np.bool_]:
    """Which balls, in the field's coordinates, may reach into some camera's view."""
    unseen = np.arange(len(centers))
    for camera in cameras:
        eye = (camera.center - space.center) / space.radius
        inward = camera.side_normals @ camera.rotation
        outside = ((centers[unseen] - eye) @ inward.T).min(axis=1) < -radii[unseen]
        unseen = unseen[outside]
    seen = np.ones(len(centers), bool)
    seen[unseen] = False
    return seen
