"""The built-in aerial scene: rolling fields, a road, houses and survey targets.

Points are in metres from ORIGIN, along the axes of CRS.
"""

import math
from dataclasses import dataclass

import numpy as np

from nerfcore.synthetic.arrays import Floats, Triple, column, dot, mix, ramp, unit
from nerfcore.synthetic.noise import cell_random, fractal_noise, smooth_noise

CRS, ORIGIN = "EPSG:32633", (512_300.0, 5_262_100.0, 410.0)
TARGETS = [(-24.0, -17.0), (23.0, -18.0), (25.0, 17.0), (-23.0, 18.0), (1.0, -3.0), (-2.0, 19.0)]

_SUN = unit(column(-0.4, -0.5, 0.8))
_TARGET_RADIUS = 0.8
_GROUND_STEPS = 6


@dataclass(frozen=True)
class House:
    x: float
    y: float
    length: float
    width: float
    heading: float
    ridge: float  # its height
    pitch: float  # the roof's slope
    roof: Triple

    def faces(self) -> list[tuple[Floats, float]]:
        """Outward normals, and their dot products with their planes' points. The roof is last."""
        along = column(math.cos(self.heading), math.sin(self.heading), 0)
        across, up = column(-math.sin(self.heading), math.cos(self.heading), 0), column(0, 0, 1)
        sides = [(along, self.length / 2), (across, self.width / 2)]
        planes = [(sign * normal, offset) for normal, offset in sides for sign in (1, -1)]
        planes += [(unit(up + sign * self.pitch * across), 0) for sign in (1, -1)]
        top = column(self.x, self.y, self.ridge)
        return [(normal, offset + float(dot(normal, top)[0])) for normal, offset in planes]


HOUSES = [
    House(-12, 7, 12, 8, 0.3, 6.5, 0.5, (0.42, 0.13, 0.07)),
    House(12, 9, 9, 9, -0.2, 4.5, 0, (0.3, 0.32, 0.36)),
    House(11, -11, 11, 6, 0.5, 4.5, 0.4, (0.13, 0.17, 0.26)),
]


def ground_height(x: Floats, y: Floats) -> Floats:
    hills: Floats = 1.3 * np.sin(x / 13 + 0.5) * np.cos(y / 11) + 0.5 * np.sin(x / 6 + y / 8)
    return hills


def trace(origins: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """Where rays that lead steeply down land, and the light there."""
    distances = -origins[2] / directions[2]
    for _ in range(_GROUND_STEPS):
        x, y, _ = origins + distances * directions
        distances = (ground_height(x, y) - origins[2]) / directions[2]
    light = _ground_light(origins + distances * directions)
    for house in HOUSES:
        normals, offsets = zip(*house.faces(), strict=True)
        slopes = np.stack([dot(normal, directions) for normal in normals])
        gaps = np.array(offsets)[:, None] - np.stack([dot(own, origins) for own in normals])
        crossings = gaps / np.where(slopes == 0, 1e-9, slopes)
        entries = np.where(slopes < 0, crossings, -np.inf)
        entry, leave = entries.max(axis=0), np.where(slopes < 0, np.inf, crossings).min(axis=0)
        hit = np.flatnonzero((entry < leave) & (entry < distances))
        distances[hit], face = entry[hit], entries[:, hit].argmax(axis=0)
        points = (origins + distances * directions)[:, hit]
        paint = np.where(face >= 4, column(*house.roof), column(0.6, 0.55, 0.45))
        grain = 0.25 + 1.5 * fractal_noise(1.1 * points, 9, 2)
        light[:, hit] = paint * grain * (0.6 + 0.6 * dot(np.hstack(normals)[:, face], _SUN).clip(0))
    return origins + distances * directions, light


def _ground_light(points: Floats) -> Floats:
    flat, (x, y) = points[:2], points[:2]
    crop = cell_random(np.floor((x + 0.3 * y) / 19), np.floor((y - 0.3 * x) / 15), seed=1)
    paint = mix(column(0.1, 0.2, 0.04), column(0.36, 0.28, 0.12), crop)
    paint = mix(paint, column(0.03, 0.08, 0.02), ramp(smooth_noise(0.7 * flat, 2), 0.72, 0.8))
    paint = mix(paint, column(0.6, 0.57, 0.5), ramp(smooth_noise(1.3 * flat, 3), 0.84, 0.9))
    road = ramp(abs(y + 2 - 2.5 * np.sin(x / 14)), 2.1, 1.9)
    light = mix(paint, column(0.22, 0.22, 0.23), road) * (2 * fractal_noise(0.6 * flat, 4))
    for east, north in TARGETS:
        near = np.flatnonzero(np.maximum(abs(x - east), abs(y - north)) < _TARGET_RADIUS)
        light[:, near] = np.where((x[near] > east) == (y[near] > north), 0.9, 0.02)
    return np.asarray(light)
