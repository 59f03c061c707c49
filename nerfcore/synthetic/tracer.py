"""Finds what rays hit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nerfcore.synthetic.arrays import Floats, dot, pick
from nerfcore.synthetic.shapes import Shape


def passing_near(
    centre: Floats, radius: float, origins: Floats, directions: Floats
) -> NDArray[np.intp]:
    """The indices of the rays whose lines cross a sphere. Directions have unit length."""
    offsets = centre - origins
    return np.flatnonzero(dot(offsets, directions) ** 2 > dot(offsets, offsets) - radius**2)


def nearest_hits(
    shapes: Sequence[Shape], origins: Floats, directions: Floats
) -> tuple[Floats, NDArray[np.int8]]:
    """Each ray's distance to the first shape it hits and that shape's index, or inf and -1.

    Either `origins` or `directions` may be one column that all the rays share.
    """
    (count,) = np.broadcast_shapes(origins.shape[1:], directions.shape[1:])
    nearest = np.full(count, np.inf, np.float32)
    hit_shapes = np.full(count, -1, np.int8)
    for index, shape in enumerate(shapes):
        rays = passing_near(shape.centre, shape.bounding_radius, origins, directions)
        if rays.size == 0:
            continue
        # A miss may pass through inf or NaN on its way to failing a comparison.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            distances = shape.distance(pick(origins, rays), pick(directions, rays))
        closer = distances < nearest[rays]
        nearest[rays[closer]] = distances[closer]
        hit_shapes[rays[closer]] = index
    return nearest, hit_shapes
