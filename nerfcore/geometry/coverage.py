"""How much a capture shows: its pixels, and how many of them show different things."""

from collections.abc import Sequence

import numpy as np

from nerfcore.config.budget import Coverage
from nerfcore.geometry.bounds import FEWEST_POINTS, Bounds, framed_radius
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.depth_maps import Projected
from nerfcore.geometry.region import Region

_MOST_VIEWS, _MOST_POINTS = 24, 200_000  # that are sampled
_SQUARES = 16  # along a photo's longer side
_OBJECT_SHARE = 0.35  # of a photo with alpha, that its object usually fills


def measure_coverage(
    cameras: Sequence[Camera], points: Float64, bounds: Bounds, cut_out: bool, region: Region
) -> Coverage:
    """Of training views. `cut_out` says that alpha has removed everything but an object."""
    pixels = sum(camera.width * camera.height for camera in cameras)
    sampled = cameras[:: -(-len(cameras) // _MOST_VIEWS)]
    if len(points) >= FEWEST_POINTS:
        surface, unhidden = _surface(sampled, points[:: len(points) // _MOST_POINTS + 1])
    else:
        surface, unhidden = points[:0], 0.0
    if not len(surface):
        # With nothing to go by, each view faces a wall at the usual depth, and sees half of what
        # lies in its frustum.
        rays = [(c.resized(4).pixel_rays().reshape(-1, 3) @ c.rotation, c.center) for c in sampled]
        depth = bounds.depth - cut_out * framed_radius(cameras, bounds) / 2
        surface, unhidden = np.concatenate([eye + depth * ray for ray, eye in rays]), 0.5

    # A pixel counts as one over the number of views that see its surface.
    others = sum((camera.project(surface)[1] for camera in cameras), np.zeros(len(surface))) - 1
    own = region.contains(surface) * (_OBJECT_SHARE if cut_out else 1.0)
    distinct = np.mean(own / (1 + unhidden * others.clip(min=0)))
    return Coverage(
        views=len(cameras),
        longest_side=max(max(camera.width, camera.height) for camera in cameras),
        pixels=max(1, round(pixels * float(own.mean()))),
        distinct_pixels=max(1, round(pixels * float(distinct))),
        points=len(points),
    )


def _surface(cameras: Sequence[Camera], points: Float64) -> tuple[Float64, float]:
    """A point for each square of each view; and how often one in a frustum is not hidden."""
    views = [(c, Projected.of(points, c), max(c.width, c.height) / _SQUARES) for c in cameras]
    chosen = np.concatenate([seen.indices[seen.front_points(c, size)] for c, seen, size in views])
    inside = unhidden = 0
    for camera, seen, size in views:
        wanted = np.isin(seen.indices, chosen)
        inside += int(wanted.sum())
        unhidden += int(seen.unhidden(camera, size)[wanted].sum())
    return points[chosen], unhidden / max(inside, 1)
