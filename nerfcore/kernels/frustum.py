"""A camera's frustum, as `Kernels.cull` takes it."""

from collections.abc import Sequence

import numpy as np

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels.layout import JACOBIAN_LIMIT

_RADIUS = 3.35  # standard deviations, beyond which even an opaque splat is too faint to render
_SLACK_PIXELS = 3  # for dilation and rounding
_FACING = np.array([[0.0, 0, 1], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])  # near, x and y


def frustum_planes(cameras: Sequence[Camera]) -> Float64:
    """(cameras, 5, 5). In view, no row's product with (mean, largest scale, 1) is negative."""
    lenses = np.array([(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in cameras], float)
    focal, middle, size = lenses.reshape(-1, 3, 2).swapaxes(0, 1)
    normals = np.tile(_FACING, (len(cameras), 1, 1))
    normals[:, 1::2, 2] = (middle + _SLACK_PIXELS) / focal
    normals[:, 2::2, 2] = (size - middle + _SLACK_PIXELS) / focal
    planes = np.zeros((len(cameras), 5, 5))
    planes[..., :3] = normals @ np.reshape([c.rotation for c in cameras], (-1, 3, 3))
    planes[..., 4:] = normals @ np.reshape([c.translation for c in cameras], (-1, 3, 1))
    radii = _RADIUS * np.hypot(1, JACOBIAN_LIMIT * size / 2 / focal)  # as projected
    planes[:, 1:, 3] = radii.repeat(2, axis=1)
    return planes
