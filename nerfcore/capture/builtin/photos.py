"""Takes the photos."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from nerfcore.capture.builtin.arrays import Floats, pick, sample
from nerfcore.capture.builtin.baking import BakedPart, baked_scene
from nerfcore.capture.builtin.cameras import FOCAL_LENGTH_35MM, TrueCamera, true_cameras
from nerfcore.capture.builtin.lighting import highlight
from nerfcore.capture.builtin.tracer import nearest_hits

_RAYS_ACROSS_PIXEL = 3
_RAYS_PER_BATCH = 1 << 16


def photograph(camera: TrueCamera) -> NDArray[np.uint8]:
    """What the camera sees, as (height, width, 3) sRGB. Deterministic and thread-safe."""
    parts = baked_scene(camera.width)
    xs, ys = (
        (np.arange(pixels * _RAYS_ACROSS_PIXEL, dtype=np.float32) + 0.5) / _RAYS_ACROSS_PIXEL
        for pixels in (camera.width, camera.height)
    )
    radiance = np.empty((3, ys.size, xs.size), np.float32)
    band = max(_RAYS_PER_BATCH // xs.size, 1)
    for top in range(0, ys.size, band):
        x, y = np.meshgrid(xs, ys[top : top + band])
        _, seen = _look(parts, *camera.rays(x.ravel(), y.ravel()))
        radiance[:, top : top + band] = seen.reshape(3, *x.shape)
    size = (camera.width, camera.height)
    channels = [Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC) for plane in radiance]
    return _develop(np.stack([np.asarray(channel) for channel in channels], axis=-1))


def surface_points(count: int, seed: int = 0) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """(count, 3) points that the true cameras see, and their (count, 3) sRGB colours."""
    random = np.random.default_rng(seed)
    cameras = true_cameras(views=16, width=128)
    viewers = random.integers(len(cameras), size=count)
    x, y = random.random((2, count), np.float32)
    points, radiance = np.empty((count, 3)), np.empty((count, 3))
    for index, camera in enumerate(cameras):
        own = viewers == index
        rays = camera.rays(x[own] * camera.width, y[own] * camera.height)
        hits, seen = _look(baked_scene(camera.width), *rays)
        points[own], radiance[own] = hits.T, seen.T
    return points, _develop(radiance)


def write_photos(folder: Path, views: int = 32, width: int = 480, threads: int = 1) -> None:
    """Saves one JPEG per true camera in an existing folder. `threads` changes no byte."""

    def write(camera: TrueCamera) -> None:
        image = Image.fromarray(photograph(camera))
        image.save(folder / camera.name, quality=95, subsampling=0, exif=_exif())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, true_cameras(views, width)))


def _look(parts: Sequence[BakedPart], origin: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """Where each ray lands and the radiance it brings back; black past the table's edge."""
    distances, struck = nearest_hits([part.shape for part in parts], origin, directions)
    points = origin + np.where(struck >= 0, distances, 0) * directions
    radiance = np.zeros_like(points)
    for index, part in enumerate(parts):
        rays = np.flatnonzero(struck == index)
        if rays.size == 0:
            continue
        hits = pick(points, rays)
        texels = sample(part.texture, *part.shape.chart(hits))
        if texels[3].any():
            texels[:3] += texels[3] * highlight(part.shape.normals(hits), pick(directions, rays))
        for channel in range(3):
            radiance[channel][rays] = texels[channel]
    return points, radiance


def _develop(radiance: Floats) -> NDArray[np.uint8]:
    """Rolls off the highlights, as a camera does, and encodes as sRGB."""
    exposed = np.maximum(radiance, 0)
    linear = exposed / np.cbrt(1 + exposed**3)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    levels: NDArray[np.uint8] = np.round(255 * encoded).astype(np.uint8)
    return levels


def _exif() -> Image.Exif:
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "nerfcore"
    exif[ExifTags.Base.Model] = "Built-in scene"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = FOCAL_LENGTH_35MM
    return exif
