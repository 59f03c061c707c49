"""The pinhole camera.

Conventions, everywhere: COLMAP's axes (x right, y down, z forward); a world point X is at
`rotation @ X + translation` in the camera; the centre of pixel (column i, row j) is at
(i + 0.5, j + 0.5). Geometry is float64 until a kernel takes it.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

Float64 = NDArray[np.float64]

# Between these axes and the right, up and back of OpenGL.
FLIP_YZ = np.diag([1.0, -1.0, -1.0])

_PIXELS_A_STRIP = 1 << 21


def strips(height: int, width: int) -> list[slice]:
    """An image's rows, so many at a time that their floats take little memory."""
    step = max(1, _PIXELS_A_STRIP // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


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
    near: float = 0.2  # nothing closer is rendered
    time: float | None = None  # from 0 to 1, in a scene that moves
    stride: int = 1  # it has one pixel for each square of so many a side of the photo

    @classmethod
    def looking_at(
        cls,
        eye: ArrayLike,
        target: ArrayLike,
        up: ArrayLike = (0, 0, 1),
        size: tuple[int, int] = (800, 600),
        fov: float = 50,
    ) -> "Camera":
        """`size` is the width and the height, and `fov` the vertical field of view in degrees."""
        forward = np.subtract(target, eye, dtype=np.float64)
        right = np.cross(forward, np.asarray(up, np.float64))
        if not np.linalg.norm(right) > 0:
            raise ValueError("the camera must look across `up`, and not at itself")
        rotation = np.array([right, np.cross(forward, right), forward])
        rotation /= np.linalg.norm(rotation, axis=1, keepdims=True)
        focal, near = size[1] / 2 / np.tan(np.radians(fov) / 2), 0.1 * np.linalg.norm(forward)
        lens = focal, focal, size[0] / 2, size[1] / 2
        return cls(*size, *lens, rotation, -rotation @ np.asarray(eye), min(0.2, float(near)))

    def resized(self, longest_side: int) -> "Camera":
        """The same view, with more or fewer pixels."""
        scale = longest_side / max(self.width, self.height)
        width, height = (max(1, round(scale * side)) for side in (self.width, self.height))
        x, y = width / self.width, height / self.height
        fx, fy, cx, cy = x * self.fx, y * self.fy, x * self.cx, y * self.cy
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def pixel_rays(self) -> Float64:
        """(height, width, 3), in the camera's axes, at a depth of 1."""
        y, x = np.indices((self.height, self.width)) + 0.5
        return np.dstack([(x - self.cx) / self.fx, (y - self.cy) / self.fy, np.ones_like(x)])

    @property
    def unprojection(self) -> Float64:
        """(3, 3), from a pixel's (x, y, 1) to its ray in the camera's axes."""
        lens = np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])
        return np.asarray(np.linalg.inv(lens))

    @property
    def side_normals(self) -> Float64:
        """(4, 3), in the camera's axes: the unit normals of the frustum's sides, inwards."""
        right, down = self.width - self.cx, self.height - self.cy
        across = [(self.fx, 0, self.cx), (-self.fx, 0, right)]
        sides = np.array([*across, (0, self.fy, self.cy), (0, -self.fy, down)])
        return np.asarray(sides / np.linalg.norm(sides, axis=1, keepdims=True))

    @property
    def center(self) -> Float64:
        return -self.rotation.T @ self.translation

    @property
    def forward(self) -> Float64:
        return np.asarray(self.rotation[2])

    def sampled(self, stride: int, phase: int) -> "Camera":
        """For one pixel of each square, the `phase`-th, which it renders as this camera does."""
        stride = min(stride, self.width, self.height)
        row, column = divmod(phase % stride**2, stride)
        cx, cy = (self.cx - column - 0.5) / stride + 0.5, (self.cy - row - 0.5) / stride + 0.5
        lens = replace(self, fx=self.fx / stride, fy=self.fy / stride, cx=cx, cy=cy)
        width, height = self.width // stride, self.height // stride
        return replace(lens, width=width, height=height, stride=self.stride * stride)

    def project(self, points: Float64) -> tuple[Float64, NDArray[np.bool_]]:
        """The pixel coordinates (N, 2) of points (N, 3), and which of them are in view."""
        local = points @ self.rotation.T + self.translation
        depth = np.maximum(local[:, 2:], self.near)
        pixels = local[:, :2] / depth * (self.fx, self.fy) + (self.cx, self.cy)
        inside = ((pixels >= 0) & (pixels < (self.width, self.height))).all(axis=1)
        return pixels, inside & (local[:, 2] > self.near)
