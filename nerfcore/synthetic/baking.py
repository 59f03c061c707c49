"""Bakes paint and light into one texture per part, so that a photo needs only camera rays."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nerfcore.synthetic import scene
from nerfcore.synthetic.arrays import Floats, chart_grid, sample
from nerfcore.synthetic.lighting import incident_light
from nerfcore.synthetic.shapes import Shape

_DETAIL_LEVELS = (128, 256, 512, 1024)
_TEXELS_ACROSS_UNIT_PER_DETAIL = 0.35  # about one texel to a pixel in the middle of a photo
_CHUNK = 1 << 15  # keeps temporaries in the processor's cache
_lock = threading.Lock()


@dataclass(frozen=True)
class BakedPart:
    shape: Shape
    texture: Floats  # (4, rows, columns): diffuse radiance, then the strength of the highlight


def baked_scene(photo_width: int) -> tuple[BakedPart, ...]:
    """The scene with no more detail than photos of this width can show; baked on first use."""
    with _lock:
        return _bake_still_life(detail_for(photo_width))


def detail_for(photo_width: int) -> int:
    return next((level for level in _DETAIL_LEVELS if level >= photo_width), _DETAIL_LEVELS[-1])


@cache
def _bake_still_life(detail: int) -> tuple[BakedPart, ...]:
    ornaments = scene.ornaments()
    return bake([scene.table(), *ornaments], ornaments, detail)


def bake(
    parts: Sequence[scene.Part], blockers: Sequence[scene.Part], detail: int
) -> tuple[BakedPart, ...]:
    """The parts, lit where they stand, with shadows cast by `blockers` alone."""
    density = detail * _TEXELS_ACROSS_UNIT_PER_DETAIL
    light_maps = _light_maps(
        [part.shape for part in parts],
        blockers=[part.shape for part in blockers],
        density=min(density / 3, 45),
        rays_per_light=min(detail // 8, 48),
    )
    return tuple(
        BakedPart(part.shape, _texture(part, light_map, density))
        for part, light_map in zip(parts, light_maps, strict=True)
    )


def _resolution(shape: Shape, density: float) -> tuple[int, int]:
    columns, rows = (max(math.ceil(length * density), 4) + 1 for length in shape.extent)
    return rows, columns


def _light_maps(
    shapes: list[Shape], blockers: list[Shape], density: float, rays_per_light: int
) -> list[Floats]:
    sizes = [_resolution(shape, density) for shape in shapes]
    points = [shape.locate(*chart_grid(*size)) for shape, size in zip(shapes, sizes, strict=True)]
    normals = [shape.normals(own) for shape, own in zip(shapes, points, strict=True)]
    light = incident_light(blockers, np.hstack(points), np.hstack(normals), rays_per_light)
    pieces = np.split(light, np.cumsum([math.prod(size) for size in sizes[:-1]]), axis=1)
    return [_soften(piece.reshape(4, *size)) for piece, size in zip(pieces, sizes, strict=True)]


def _soften(light_map: Floats) -> Floats:
    """Blurs away the steps between shadow rays. Edge texels stay, so that seams still match."""
    soft = light_map.copy()
    soft[:, 1:-1] = (soft[:, :-2] + soft[:, 1:-1] + soft[:, 2:]) / 3
    soft[:, :, 1:-1] = (soft[:, :, :-2] + soft[:, :, 1:-1] + soft[:, :, 2:]) / 3
    return soft


def _texture(part: scene.Part, light_map: Floats, density: float) -> Floats:
    size = _resolution(part.shape, density)
    u, v = chart_grid(*size)
    texels = np.empty((4, u.size), np.float32)
    for start in range(0, u.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        light = sample(light_map, u[chunk], v[chunk])
        albedo = part.paint(part.shape.locate(u[chunk], v[chunk]) - part.shape.centre)
        texels[:3, chunk] = albedo * light[:3]
        texels[3, chunk] = part.gloss * light[3]
    return texels.reshape(4, *size)
