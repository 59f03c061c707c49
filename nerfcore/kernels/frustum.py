"""A camera's frustum, as `Kernels.cull` takes it."""

import numpy as np

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels.layout import JACOBIAN_LIMIT

_RADIUS = 3.35  # standard deviations, beyond which even an opaque splat is too faint to render
_SLACK_PIXELS = 3  # for dilation and rounding


def frustum_planes(camera: Camera) -> Float64:
    """(5, 5). For a visible splat, no row's product with (mean, largest scale, 1) is negative."""
    normals, radii = [(0.0, 0.0, 1.0)], [0.0]
    sides = (camera.fx, camera.cx, camera.width), (camera.fy, camera.cy, camera.height)
    for axis, (focal, middle, size) in enumerate(sides):
        for sign, room in ((1, middle), (-1, size - middle)):
            normals.append((sign * (axis == 0), sign * (axis == 1), (room + _SLACK_PIXELS) / focal))
            radii.append(
                _RADIUS * float(np.hypot(1, JACOBIAN_LIMIT * size / 2 / focal))
            )  # as projected
    return np.column_stack([normals @ camera.rotation, radii, normals @ camera.translation])
