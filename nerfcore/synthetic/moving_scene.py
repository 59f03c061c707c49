"""What moves, and how: three balls that float about a standing vase, for times in [0, 1].

Nothing rotates and the lights are at infinity, so even the highlights of every frame are those of
one canonical scene, displaced.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nerfcore.synthetic import scene, textures
from nerfcore.synthetic.arrays import Triple
from nerfcore.synthetic.scene import Part
from nerfcore.synthetic.shapes import sphere

SCENE_RADIUS = 0.85  # at every time, everything is within this distance of the origin


@dataclass(frozen=True)
class Body:
    parts: list[Part]  # in the body's own frame
    position: Callable[[float], Triple]  # of that frame's origin, given the time


def bodies() -> dict[str, Body]:
    return {
        "vase": Body(scene.vase(0, 0), lambda _: (0.3, 0.26, -0.49)),
        "globe": Body(_ball(0.3, textures.globe, 0.35), _bob),
        "orange": Body(_ball(0.2, textures.fruit("f79f1f", "dd5f0a", 1), 0.2), _slide),
        "marble": Body(_ball(0.17, textures.marble("14694c", "bfe8cd", 7), 0.7), _hop),
    }


def _ball(radius: float, paint: textures.Paint, gloss: float) -> list[Part]:
    return [Part(sphere((0, 0, -radius), radius), paint, gloss)]


def _bob(time: float) -> Triple:
    return -0.39, 0.19, 0.3 * math.sin(math.tau * time)


def _slide(time: float) -> Triple:
    angle = math.radians(-88 - 30 * math.cos(math.pi * time))
    return 0.54 * math.cos(angle), 0.54 * math.sin(angle), -0.31


def _hop(time: float) -> Triple:
    return 0.32 - 0.4 * time, -0.42, 0.2 + 0.2 * math.sin(math.pi * time)
