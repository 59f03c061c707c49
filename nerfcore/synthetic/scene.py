"""The built-in still life: a table, and the objects on it."""

import math
from dataclasses import dataclass

from nerfcore.synthetic import textures
from nerfcore.synthetic.arrays import Triple, column
from nerfcore.synthetic.shapes import Lathe, Panel, Ring, Shape, sphere
from nerfcore.synthetic.textures import Paint, fruit, marble, mottled, porcelain

# Wide enough to fill the frame of every true camera.
_TABLE_SIZE = 13.0


@dataclass(frozen=True)
class Part:
    shape: Shape
    paint: Paint
    gloss: float = 0.0


def table() -> Part:
    top = Panel(column(0, 0, 0), column(_TABLE_SIZE, 0, 0), column(0, _TABLE_SIZE, 0))
    return Part(top, textures.table_top)


def ornaments() -> list[Part]:
    return [
        *_globe(-0.55, 0.38),
        *vase(0.42, 0.55),
        *_fruit_bowl(0.5, -0.42),
        *_book((-0.58, -0.48, 0.0), (0.52, 0.72, 0.11), 1.15, mottled("16404a", "255e62", 14)),
        *_book((-0.58, -0.48, 0.11), (0.44, 0.62, 0.09), 0.8, mottled("6e1c1c", "97312a", 14)),
        Part(sphere((-0.03, -0.98, 0), 0.11), marble("14694c", "bfe8cd", 9), 0.7),
        Part(sphere((1.06, 0.17, 0), 0.14), marble("a3381f", "f5dcb8", 7), 0.7),
        Part(sphere((-0.12, 1.05, 0), 0.13), fruit("f29a1d", "e8770f", 5), 0.2),
        Part(sphere((-1.17, -0.02, 0), 0.09), marble("23306e", "d5dcf2", 10), 0.7),
    ]


def _globe(x: float, y: float) -> list[Part]:
    brass = mottled("c99a45", "8f6526", 12)
    return [
        Part(Lathe((x, y, 0), 0.04, (0.25, 0.25, 0.25)), brass, 0.5),
        Part(Ring((x, y, 0.04), 0, 0.25), brass, 0.3),
        Part(Lathe((x, y, 0.04), 0.2, (0.17, 0.075, 0.07)), brass, 0.5),
        Part(sphere((x, y, 0.22), 0.39), textures.globe, 0.35),
    ]


def vase(x: float, y: float) -> list[Part]:
    glaze = mottled("f1f0ea", "dcdcd8", 8)
    return [
        Part(Lathe((x, y, 0), 0.68, (0.15, 0.31, 0.12)), porcelain(-0.28, 0.29), 0.6),
        Part(Lathe((x, y, 0.68), 0.3, (0.12, 0.085, 0.15)), porcelain(0.13), 0.6),
        Part(Ring((x, y, 0.98), 0.125, 0.15), mottled("d8ac55", "b98a3a", 15), 0.3),
        Part(Lathe((x, y, 0.68), 0.3, (0.095, 0.065, 0.125), hollow=True), glaze),
        Part(Ring((x, y, 0.68), 0, 0.095), mottled("202028", "303038", 8)),
    ]


def _fruit_bowl(x: float, y: float) -> list[Part]:
    glaze = mottled("f0e2c4", "d9bf94", 10)
    return [
        Part(Lathe((x, y, 0), 0.2, (0.2, 0.36, 0.43)), marble("a04a28", "e0a878", 5), 0.3),
        Part(Ring((x, y, 0.2), 0.4, 0.43), mottled("7d351c", "a8552e", 15), 0.2),
        Part(Lathe((x, y, 0.03), 0.17, (0.2, 0.335, 0.4), hollow=True), glaze, 0.3),
        Part(Ring((x, y, 0.03), 0, 0.2), glaze),
        Part(sphere((x - 0.16, y - 0.08, 0.04), 0.145), fruit("f79f1f", "ea760e", 1), 0.2),
        Part(sphere((x + 0.14, y - 0.11, 0.04), 0.14), fruit("a81a1a", "d9542b", 4), 0.45),
        Part(sphere((x + 0.03, y + 0.17, 0.04), 0.145), fruit("8fae2e", "cfcb48", 2), 0.45),
        Part(sphere((x, y - 0.01, 0.26), 0.135), fruit("f7a823", "ee8212", 6), 0.2),
    ]


def _book(base: Triple, size: Triple, heading: float, leather: Paint) -> list[Part]:
    width, length, thickness = size
    across = column(math.cos(heading), math.sin(heading), 0) * width
    along = column(-math.sin(heading), math.cos(heading), 0) * length
    upward = column(0, 0, thickness)
    middle = column(*base) + upward / 2
    cover = textures.book_cover(leather, (across / 2, along / 2))
    pages = textures.page_edges(leather, thickness)
    return [
        Part(Panel(middle + upward / 2, across, along), cover, 0.1),
        Part(Panel(middle + across / 2, along, upward), leather, 0.1),
        Part(Panel(middle - across / 2, -along, upward), pages),
        Part(Panel(middle + along / 2, -across, upward), pages),
        Part(Panel(middle - along / 2, across, upward), pages),
    ]
