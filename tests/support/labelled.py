"""A scene whose pixels say where they are."""

import numpy as np

from nerfcore.cache.writer import ViewData, write_cache
from nerfcore.config.folders import SceneFolder
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.space import Space

from support.splats import tilted_camera

FAR = np.array([4e6, -3e6, 50])
SPACE = Space(tuple(FAR), 2.0, 0.1, 3.0, 1)
EVERYTHING, A_TENTH = 10**9, 130_000  # budgets for its pool


def left_of_odd_views_masked(view, x, y):
    return x >= 30 if view % 2 else None


def labelled(folder, valid=left_of_odd_views_masked):
    """Each pixel holds its view, column and row."""

    def new_views():
        for view in range(80):
            c = tilted_camera(60 - view % 3, 75 - view % 2)
            y, x = np.indices((c.height, c.width))
            pixels = np.uint8(np.dstack([np.full_like(x, view), x, y]))
            translation = c.translation + view - c.rotation @ FAR
            camera = Camera(
                c.width, c.height, c.fx, c.fy, c.cx, c.cy, c.rotation, translation, time=view / 80
            )
            mask = valid(view, x, y)
            mask = None if mask is None else np.uint8(mask)
            yield ViewData(str(view), camera, view % 8 == 0, pixels, mask)

    scene = SceneFolder(folder)
    write_cache(scene, new_views(), np.empty((0, 3)), np.empty((0, 3), np.uint8), {}, 100_000)
    return scene


def labels(block):
    """The view, column and row of each ray."""
    return (255 * block.colors).round().long().T
