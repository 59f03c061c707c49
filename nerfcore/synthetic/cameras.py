"""The true cameras of the built-in scene."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nerfcore.synthetic.arrays import Floats, column, dot, unit

FOCAL_LENGTH_35MM = 42
_DIAGONAL_35MM = math.hypot(36, 24)


@dataclass(frozen=True, eq=False)
class TrueCamera:
    """A pinhole camera: principal point at the image centre, pixel centres at i + 0.5.

    `rotation` and `translation` take world points (z up) to COLMAP's camera frame (x right,
    y down, z forward).
    """

    name: str
    width: int
    height: int
    focal: float
    rotation: NDArray[np.float64]
    translation: NDArray[np.float64]

    def rays(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The shared origin and the unit directions of the rays through image positions."""
        local = np.stack([x - self.width / 2, y - self.height / 2, np.full_like(x, self.focal)])
        directions = np.stack([dot(column(*axis), local) for axis in self.rotation.T])
        return column(*(-self.rotation.T @ self.translation)), unit(directions)


def true_cameras(views: int = 32, width: int = 480) -> list[TrueCamera]:
    """One closed lap that rises and falls three times, so every view has two near neighbours."""
    if views < 1 or width < 4:
        raise ValueError(f"need at least 1 view and a width of 4, not {views} and {width}")
    height = round(width * 3 / 4)
    focal = FOCAL_LENGTH_35MM / _DIAGONAL_35MM * math.hypot(width, height)
    return [
        TrueCamera(f"{index:04d}.jpg", width, height, focal, *_pose(math.tau * index / views))
        for index in range(views)
    ]


def _pose(lap_angle: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    azimuth = lap_angle - math.pi / 2
    elevation = math.radians(42 - 9 * math.cos(3 * lap_angle + 0.6))
    distance = 3.5 + 0.15 * math.sin(2 * lap_angle)
    # If every optical axis met in one point, the focal length would be poorly constrained.
    target = np.array([0.08 * math.sin(2 * lap_angle), 0.08 * math.sin(5 * lap_angle), 0.3])
    return looking_at(target, azimuth, elevation, distance)


def looking_at(
    target: NDArray[np.float64], azimuth: float, elevation: float, distance: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The rotation and translation of an upright camera; angles are seen from the target."""
    right = np.array([-math.sin(azimuth), math.cos(azimuth), 0.0])
    forward = -np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)])
    forward /= np.linalg.norm(forward)
    rotation = np.stack([right, np.cross(forward, right), forward])
    return rotation, -rotation @ (target - distance * forward)
