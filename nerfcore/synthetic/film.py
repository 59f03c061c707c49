"""Turns baked parts into the light that reaches a camera, and that light into sRGB."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nerfcore.synthetic.arrays import Floats, pick, sample
from nerfcore.synthetic.baking import BakedPart
from nerfcore.synthetic.cameras import TrueCamera
from nerfcore.synthetic.lighting import highlight
from nerfcore.synthetic.tracer import nearest_hits

RAYS_ACROSS_PIXEL = 3
_RAYS_PER_BATCH = 1 << 16


def expose(parts: Sequence[BakedPart], camera: TrueCamera) -> tuple[Floats, NDArray[np.bool_]]:
    """The (3, rows, columns) radiance of a grid of rays finer than the pixels, and which hit."""
    xs, ys = (
        (np.arange(pixels * RAYS_ACROSS_PIXEL, dtype=np.float32) + 0.5) / RAYS_ACROSS_PIXEL
        for pixels in (camera.width, camera.height)
    )
    radiance = np.empty((3, ys.size, xs.size), np.float32)
    covered = np.empty((ys.size, xs.size), np.bool_)
    band = max(_RAYS_PER_BATCH // xs.size, 1)
    for top in range(0, ys.size, band):
        x, y = np.meshgrid(xs, ys[top : top + band])
        _, seen, hit = look(parts, *camera.rays(x.ravel(), y.ravel()))
        radiance[:, top : top + band] = seen.reshape(3, *x.shape)
        covered[top : top + band] = hit.reshape(x.shape)
    return radiance, covered


def look(
    parts: Sequence[BakedPart], origin: Floats, directions: Floats
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Where each ray lands, the radiance it brings back (black for a miss) and whether it hit."""
    distances, hit_shapes = nearest_hits([part.shape for part in parts], origin, directions)
    points = origin + np.where(hit_shapes >= 0, distances, 0) * directions
    radiance = np.zeros_like(points)
    for index, part in enumerate(parts):
        rays = np.flatnonzero(hit_shapes == index)
        if rays.size == 0:
            continue
        hits = pick(points, rays)
        texels = sample(part.texture, *part.shape.chart(hits))
        if texels[3].any():
            texels[:3] += texels[3] * highlight(part.shape.normals(hits), pick(directions, rays))
        for channel in range(3):
            radiance[channel][rays] = texels[channel]
    return points, radiance, hit_shapes >= 0


def develop(radiance: Floats) -> NDArray[np.uint8]:
    """Rolls off the highlights, as a camera does, and encodes as sRGB."""
    exposed = np.maximum(radiance, 0)
    linear = exposed / np.cbrt(1 + exposed**3)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    levels: NDArray[np.uint8] = np.round(255 * encoded).astype(np.uint8)
    return levels
