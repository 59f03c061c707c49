"""Where a scene is and how large, from its cameras and points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nerfcore.geometry.camera import Camera, Float64

FEWEST_POINTS = 16  # that say anything of where a scene is
_SAMPLED_POINTS = 2000
_SAMPLED_CAMERAS = 200


@dataclass(frozen=True)
class Bounds:
    center: Float64  # of what the cameras look at
    depth: float  # the usual distance from a camera to that
    extent: float  # the length by which learning rates and size limits are scaled

    @property
    def near(self) -> float:
        """Other renderers cut at 0.2, so we do too unless that would cut into the scene."""
        return min(0.2, 0.1 * self.depth)


def scene_bounds(cameras: Sequence[Camera], points: Float64) -> Bounds:
    centers = np.array([camera.center for camera in cameras])
    spread = float(np.linalg.norm(centers - centers.mean(axis=0), axis=1).max())
    center = np.median(points, axis=0) if len(points) else _focus(cameras, centers, spread)
    seen = distances_seen(cameras, points)
    depth = float(np.median(seen if len(seen) else np.linalg.norm(centers - center, axis=1))) or 1.0
    # The cameras' spread is the published measure, and suits an orbit. Alone, it would freeze a
    # scene that was shot from nearly one spot, and blur a survey that is far wider than it is deep.
    return Bounds(center, depth, extent=min(max(1.1 * spread, depth / 4), 1.5 * depth))


def framed_radius(cameras: Sequence[Camera], bounds: Bounds) -> float:
    """Half the side of the cube that the cameras frame."""
    half_view = np.median([max(c.width / c.fx, c.height / c.fy) / 2 for c in cameras])
    return float(half_view) * bounds.depth


def distances_seen(cameras: Sequence[Camera], points: Float64) -> Float64:
    points = points[:: len(points) // _SAMPLED_POINTS + 1]
    distances = []
    for camera in cameras[:: len(cameras) // _SAMPLED_CAMERAS + 1]:
        seen = replace(camera, near=1e-30).project(points)[1]
        distances.append((points[seen] - camera.center) @ camera.forward)
    return np.concatenate(distances)


def _focus(cameras: Sequence[Camera], centers: Float64, spread: float) -> Float64:
    """The point nearest to all optical axes, or one straight ahead where they do not meet."""
    forward = np.array([camera.forward for camera in cameras])
    across = np.eye(3) - forward[:, :, None] * forward[:, None, :]
    if np.linalg.eigvalsh(across.mean(axis=0))[0] > 1e-3:
        focus = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, centers))
        if np.median(np.einsum("ni,ni->n", focus - centers, forward)) > 0:
            return np.asarray(focus)
    return np.asarray(centers.mean(axis=0) + 4 * (spread or 1.0) * forward.mean(axis=0))
