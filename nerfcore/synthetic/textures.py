"""Procedural paints: each maps points, relative to a shape's centre, to linear albedo."""

import math
from collections.abc import Callable

import numpy as np

from nerfcore.synthetic.arrays import Floats, column, dot, mix, ramp, unit
from nerfcore.synthetic.noise import cell_random, fractal_noise, smooth_noise

Paint = Callable[[Floats], Floats]

_TILE = 0.082
_MOSAIC_RADIUS = 19 * _TILE


def colour(code: str) -> Floats:
    """Linear albedo from an sRGB hex code."""
    albedo: Floats = (column(*bytes.fromhex(code)) / 255) ** 2.2
    return albedo


def _choose(codes: str, fractions: Floats) -> Floats:
    palette = np.hstack([colour(code) for code in codes.split()])
    chosen: Floats = palette.take(
        (fractions * palette.shape[1]).astype(np.intp), axis=1, mode="clip"
    )
    return chosen


def table_top(points: Floats) -> Floats:
    """Walnut planks with a round mosaic inlay."""
    albedo = _planks(points[:2])
    inlaid = np.flatnonzero(dot(points, points) < (_MOSAIC_RADIUS + 0.02) ** 2)
    x, y, _ = points[:, inlaid]
    radius = np.hypot(x, y)
    rim = ramp(radius, _MOSAIC_RADIUS, _MOSAIC_RADIUS + 0.02)
    albedo[:, inlaid] = mix(_mosaic(radius, np.arctan2(y, x)), albedo[:, inlaid], rim)
    return albedo


def _planks(points: Floats) -> Floats:
    across = (0.5 * points[0] + 0.866 * points[1]) / 0.46
    row = np.floor(across)
    along = (0.866 * points[0] - 0.5 * points[1]) / 2.6 + cell_random(row, seed=1)
    piece = np.floor(along)
    shade = cell_random(row, piece, seed=2)
    plank = np.stack([along + 40 * shade, across])
    growth = fractal_noise(plank * column(2.2, 1.5), seed=3, octaves=2)
    rings = np.sin(growth * 42 + across * 14)
    fibres = fractal_noise(plank * column(14, 9), seed=5, octaves=2)
    tone = 0.3 * shade + 0.075 * rings + 0.45 * fibres + 0.3 * growth - 0.05
    wood = mix(colour("452814"), colour("b57f4a"), tone * tone + 0.04)
    to_joint = np.minimum(
        (0.5 - abs(across - row - 0.5)) * 0.46, (0.5 - abs(along - piece - 0.5)) * 2.6
    )
    return wood * (0.35 + 0.65 * ramp(to_joint, 0, 0.018))


def _mosaic(radius: Floats, angle: Floats) -> Floats:
    ring = np.floor(radius / _TILE)
    tiles_in_ring = np.round(math.tau * (ring + 0.5) * 0.9)
    start = cell_random(ring, seed=10)
    around = (angle / math.tau + start) % 1 * tiles_in_ring
    # Tiles of uneven length, or feature matching would confuse one with the next.
    around += 0.9 * (smooth_noise(np.stack([around, ring]), seed=11) - 0.5)
    tile = np.floor(around)
    chance = cell_random(tile, ring, seed=12)
    petal = 9.5 + 6 * (1 - abs(np.sin(((tile + 0.5) / tiles_in_ring - start) * math.tau * 4.5)))

    glaze = _choose("eee2c8 e4d3b0 f4ecd9 d6bf98 e9dcc0 c4a97f f0e4cb dfcba6", chance)
    for covered, codes in (
        ((ring < petal) & (ring > petal - 3.2), "1f6f78 2f8f90 62b0a6 17525f 8cc4b5 277f86"),
        (ring < 5, "d9a03c e8bb5c c4822c efd08a"),
        (ring == 16, "d9a03c e8bb5c b9772a efd08a"),
        (ring == 17, "b5502e c96a3e 8f3a24 dc9160"),
        (ring >= 18, "1c3550 27496b 16283c 43698c"),
    ):
        glaze = np.where(covered, _choose(codes, chance), glaze)
    glaze = glaze * (0.8 + 0.28 * cell_random(tile, ring, seed=13))
    inset = ramp(abs(radius / _TILE - ring - 0.5), 0.51, 0.37)
    return mix(colour("7d6d5a"), glaze, inset * ramp(abs(around - tile - 0.5), 0.51, 0.38))


def globe(points: Floats) -> Floats:
    """An imaginary planet with a graticule."""
    direction = unit(points)
    altitude = fractal_noise(direction * 2.1 + 5, seed=24, octaves=5) + 0.045
    sea = mix(colour("17466b"), colour("5fb0b8"), ramp(altitude, 0.42, 0.57))
    land = mix(
        colour("e8cf8f"), colour("5d8040"), ramp(fractal_noise(direction * 5, 30), 0.35, 0.6)
    )
    land = mix(land, colour("96552c"), ramp(altitude, 0.6, 0.72))
    x, y, z = direction
    to_meridian = abs(np.sin(np.arctan2(y, x) * 6)) / 6 * np.hypot(x, y)
    to_parallel = abs(np.cos(np.arcsin(np.clip(z, -1, 1)) * 7)) / 7
    lines = ramp(np.minimum(to_meridian, to_parallel), 0.018, 0)
    return mix(mix(sea, land, ramp(altitude, 0.52, 0.535)), colour("e9dcb5"), 0.25 * lines)


def porcelain(*bands: float) -> Paint:
    """Cobalt scrollwork on white, with a solid band at each of the given heights."""

    def paint(points: Floats) -> Floats:
        warp = smooth_noise(points * 9, seed=40)
        field = fractal_noise(points * 14 + warp, seed=41, octaves=2)
        ink = np.maximum(ramp(field, 0.57, 0.61), ramp(abs(field - 0.47), 0.04, 0.015))
        for height in bands:
            away = abs(points[2] - height)
            ink = np.maximum(ink * ramp(away, 0.03, 0.04), ramp(away, 0.02, 0.012))
        return mix(colour("f1f0ea"), mix(colour("14286e"), colour("3562b0"), warp), ink)

    return paint


def marble(ground: str, vein: str, scale: float) -> Paint:
    def paint(points: Floats) -> Floats:
        swirl = fractal_noise(points * scale + 3, seed=50, octaves=4)
        layers = np.sin(dot(points, column(3, 2, 4)) * scale + swirl * 8)
        return mix(colour(ground) * (0.5 + swirl), colour(vein), ramp(layers, 0.35, 1.1))

    return paint


def mottled(first: str, second: str, scale: float, seed: int = 60) -> Paint:
    def paint(points: Floats) -> Floats:
        blotches = fractal_noise(points * scale, seed)
        return mix(colour(first), colour(second), ramp(blotches, 0.3, 0.7))

    return paint


def fruit(skin: str, blush: str, seed: int) -> Paint:
    """Mottled peel with the stub of a stalk, off to one side of the top."""
    peel = mottled(skin, blush, 9, seed)
    stalk = unit(column(0.6 * math.cos(seed), 0.6 * math.sin(seed), 1))

    def paint(points: Floats) -> Floats:
        pores = 0.85 + 0.25 * smooth_noise(points * 70, seed)
        return mix(
            peel(points) * pores, colour("3d3a14"), ramp(dot(unit(points), stalk), 0.985, 0.998)
        )

    return paint


def page_edges(leather: Paint, thickness: float) -> Paint:
    """The side of a book: paper between two boards."""

    def paint(points: Floats) -> Floats:
        leaves = smooth_noise(points * column(3, 3, 90), seed=70)
        paper = mix(colour("c4ad82"), colour("f5ead0"), leaves)
        return mix(leather(points), paper, ramp(thickness / 2 - abs(points[2]), 0.012, 0.02))

    return paint


def book_cover(leather: Paint, half_edges: tuple[Floats, Floats]) -> Paint:
    """Leather with a gilt frame and an ornate gilt lozenge."""

    def paint(points: Floats) -> Floats:
        half_width, half_length = (float(np.linalg.norm(edge)) for edge in half_edges)
        x, y = (abs(dot(points, unit(edge))) for edge in half_edges)
        frame = ramp(abs(np.minimum(half_width - x, half_length - y) - 0.045), 0.012, 0.004)
        lozenge = x / half_width + y / half_length
        ornament = ramp(smooth_noise(np.stack([x, y]) * 38, seed=80), 0.42, 0.6)
        gilt = frame + ornament * ramp(lozenge, 0.62, 0.58) + ramp(abs(lozenge - 0.69), 0.04, 0.01)
        return mix(leather(points), colour("e2b964"), np.minimum(gilt, 1))

    return paint
