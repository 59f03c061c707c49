"""The pinhole camera.

Conventions, everywhere: COLMAP's axes (x right, y down, z forward); a world point X is at
`rotation @ X + translation` in the camera; the centre of pixel (column i, row j) is at
(i + 0.5, j + 0.5). Geometry is float64 until a kernel takes it.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Float64 = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    rotation: Float64  # (3, 3)
    translation: Float64  # (3,)
    near: float = 0.2  # nothing closer is drawn
    time: float | None = None  # from 0 to 1, in a scene that moves

    @property
    def center(self) -> Float64:
        return -self.rotation.T @ self.translation

    @property
    def forward(self) -> Float64:
        return np.asarray(self.rotation[2])

    def reduced(self, factor: int) -> "Camera":
        """For squares of pixels merged into one, less the rows and columns left over."""
        factor = min(factor, self.width, self.height)
        fx, fy, cx, cy = (length / factor for length in (self.fx, self.fy, self.cx, self.cy))
        width, height = self.width // factor, self.height // factor
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def project(self, points: Float64) -> tuple[Float64, NDArray[np.bool_]]:
        """The pixel coordinates (N, 2) of points (N, 3), and which of them are in view."""
        local = points @ self.rotation.T + self.translation
        depth = np.maximum(local[:, 2:], self.near)
        pixels = local[:, :2] / depth * (self.fx, self.fy) + (self.cx, self.cy)
        inside = ((pixels >= 0) & (pixels < (self.width, self.height))).all(axis=1)
        return pixels, inside & (local[:, 2] > self.near)
