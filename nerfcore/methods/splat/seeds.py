"""A denser start: points where the photos show something and the sparse cloud has little."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from nerfcore.geometry.camera import Float64
from nerfcore.geometry.view import View

Cloud = tuple[Float64, NDArray[np.uint8]]

_NEIGHBOURS = 5
_MOST_POINTS = 100_000  # that a view's depth is guessed from
_ROUNDS, _CANDIDATES = 8, 200_000


def seeds_between(
    points: Float64, views: Iterable[View], each: int, random: np.random.Generator
) -> Cloud:
    """Random pixels, at the depth of the points that lie nearest to them in the photo."""
    points, found = (
        points[:: len(points) // _MOST_POINTS + 1],
        [(points[:0], np.empty((0, 3), np.uint8))],
    )
    for view in views:
        camera, pixels = view.camera, view.pixels.numpy()
        places, seen = camera.project(points)
        if seen.sum() < _NEIGHBOURS:
            continue
        at = random.random((each, 2)) * (camera.width, camera.height)
        x, y = at.astype(int).T
        shown = np.ones(each, bool) if view.valid is None else view.valid.numpy()[y, x] > 0
        shown &= pixels[y, x, 3] > 127 if pixels.shape[2] == 4 else True
        nearest = KDTree(places[seen]).query(at[shown], _NEIGHBOURS)[1]
        # Some of them are hidden behind the others.
        depths = np.sort(((points[seen] - camera.center) @ camera.forward)[nearest], axis=1)[:, 1:2]
        slopes = (at[shown] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        local = np.column_stack([slopes * depths, depths])
        found.append((local @ camera.rotation + camera.center, pixels[y, x, :3][shown]))
    return np.concatenate([part[0] for part in found]), np.concatenate([part[1] for part in found])


def seeds_in_outline(
    low: Float64, high: Float64, views: Sequence[View], count: int, random: np.random.Generator
) -> Cloud:
    """Random points of the box that no photo shows to be empty, in their mean colour."""
    found: list[Cloud] = []
    while len(found) < _ROUNDS and sum(len(points) for points, _ in found) < count:
        points = random.uniform(low, high, (_CANDIDATES, 3))
        sums = np.zeros((len(points), 4))
        for view in views:
            places, seen = view.camera.project(points)
            x, y = (places * seen[:, None]).astype(int).T
            seen &= True if view.valid is None else view.valid.numpy()[y, x] > 0
            rgba = view.pixels.numpy()[y, x] * seen[:, None]
            kept = ~seen | (rgba[:, 3] > 0)
            points, sums = points[kept], (sums + np.column_stack([rgba[:, :3], seen]))[kept]
        kept = sums[:, 3] > len(views) / 2
        found.append((points[kept], (sums[kept, :3] / sums[kept, 3:]).astype(np.uint8)))
    return np.concatenate([p for p, _ in found])[:count], np.concatenate([c for _, c in found])[
        :count
    ]
