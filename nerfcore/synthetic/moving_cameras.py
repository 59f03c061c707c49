"""When and from where the moving scene is seen: one camera for each moment, as in D-NeRF."""

import math
from dataclasses import dataclass

import numpy as np

from nerfcore.synthetic.cameras import TrueCamera, looking_at
from nerfcore.synthetic.moving_scene import SCENE_RADIUS

_DISTANCE = 4.0  # as in D-NeRF, so that its near and far planes of 2 and 6 hold
FIELD_OF_VIEW = 2 * math.asin(1.02 * SCENE_RADIUS / _DISTANCE)
# Above the horizon, because the vase has no underside.
_LOWEST, _HIGHEST = math.radians(5), math.radians(75)
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True)
class Frame:
    camera: TrueCamera
    time: float


def frames_by_split(views: int, width: int) -> dict[str, list[Frame]]:
    """The "train" and "test" frames. They share no camera and no time."""
    if views < 2 or width < 4:
        raise ValueError(f"need at least 2 views and a width of 4, not {views} and {width}")
    gaps, tests = views - 1, max(views // 8, 2)
    # Midway between two training times, where those say least; a lone gap has to hold both.
    between = [(gaps * (2 * index + 1) // (2 * tests) + 0.5) / gaps for index in range(tests)]
    return {
        "train": _series([index / gaps for index in range(views)], 0, width),
        "test": _series(between if gaps > 1 else [1 / 3, 2 / 3], views, width),
    }


def _series(times: list[float], first_viewpoint: int, width: int) -> list[Frame]:
    return [
        Frame(_camera(f"r_{index:03d}", first_viewpoint + index, width), time)
        for index, time in enumerate(times)
    ]


def _camera(name: str, viewpoint: int, width: int) -> TrueCamera:
    # Two unrelated irrational steps spread any run of viewpoints evenly over the dome.
    rise = (0.5 + viewpoint * math.sqrt(2)) % 1
    elevation = math.asin((1 - rise) * math.sin(_LOWEST) + rise * math.sin(_HIGHEST))
    pose = looking_at(np.zeros(3), viewpoint * _GOLDEN_ANGLE - math.pi / 2, elevation, _DISTANCE)
    return TrueCamera(name, width, width, width / 2 / math.tan(FIELD_OF_VIEW / 2), *pose)
