"""A warm window and a cool sky: soft shadows, ambient occlusion and highlights."""

import math
from collections.abc import Sequence

import numpy as np

from nerfcore.synthetic.arrays import Floats, column, dot, ramp, unit
from nerfcore.synthetic.shapes import Shape
from nerfcore.synthetic.tracer import nearest_hits, passing_near

_TO_WINDOW = unit(column(-0.8, -0.12, 0.66))
_WINDOW_ANGULAR_RADIUS = 0.13
_WINDOW = column(1.5, 1.27, 0.97)
_SKY = column(0.33, 0.36, 0.43)
_TABLE_BOUNCE = column(0.3, 0.23, 0.16)
_FILL = column(0.05, 0.04, 0.03)
_SHADOW_BIAS = 0.002


def incident_light(
    blockers: Sequence[Shape], points: Floats, normals: Floats, rays_per_light: int
) -> Floats:
    """(4, N): the diffuse light that reaches each point, then how much of the window does."""
    origins = points + _SHADOW_BIAS * normals
    x, y = _disc(rays_per_light)
    sideways = unit(np.cross(_TO_WINDOW, column(0, 0, 1), axis=0))
    spread = sideways * x + np.cross(sideways, _TO_WINDOW, axis=0) * y
    window = _exposure(
        blockers, origins, normals, unit(_TO_WINDOW + _WINDOW_ANGULAR_RADIUS * spread)
    )
    # A disc lifted onto the hemisphere gives a sky that is brightest overhead.
    x, y = _disc(2 * rays_per_light)
    sky = 1.5 * _exposure(blockers, origins, normals, np.stack([x, y, np.sqrt(1 - x * x - y * y)]))
    light = _WINDOW * window + _SKY * sky + _TABLE_BOUNCE * (1 - normals[2]) / 2 + _FILL
    # The light pools around the still life, which draws the eye as a vignette would.
    pool = 1 - 0.6 * ramp(np.sqrt(dot(points, points)), 1.0, 4.5)
    return np.vstack([light * pool, window])


def highlight(normals: Floats, view_directions: Floats) -> Floats:
    """The window's reflection, broad enough for low-order spherical harmonics to follow."""
    alignment = dot(normals, unit(_TO_WINDOW - view_directions))
    reflection: Floats = _WINDOW * np.exp(70 * (np.maximum(alignment, 0.5) - 1))
    return reflection


def _disc(count: int) -> tuple[Floats, Floats]:
    """Points spread evenly over the unit disc, on a sunflower spiral."""
    index = np.arange(count, dtype=np.float32)
    radius, angle = np.sqrt((index + 0.5) / count), index * math.pi * (3 - math.sqrt(5))
    return radius * np.cos(angle), radius * np.sin(angle)


def _exposure(
    blockers: Sequence[Shape], origins: Floats, normals: Floats, directions: Floats
) -> Floats:
    """The mean, over the directions, of the cosine of incidence where nothing is in the way."""
    middle = column(0, 0, 0)
    radius = max(float(np.linalg.norm(shape.centre)) + shape.bounding_radius for shape in blockers)
    total = np.zeros_like(origins[0])
    for direction in directions.T[:, :, None]:
        cosines = np.maximum(dot(normals, direction), 0)
        at_risk = passing_near(middle, radius, origins, direction)
        at_risk = at_risk[cosines[at_risk] > 0]
        _, hit_shapes = nearest_hits(blockers, origins.take(at_risk, axis=1), direction)
        cosines[at_risk[hit_shapes >= 0]] = 0
        total += cosines
    mean: Floats = total / directions.shape[1]
    return mean
