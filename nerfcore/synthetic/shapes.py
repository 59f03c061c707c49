"""Surfaces that rays can hit, each with a (u, v) chart over the unit square to bake into."""

import math
from abc import ABC, abstractmethod

import numpy as np

from nerfcore.synthetic.arrays import Floats, Triple, column, dot, unit

_UP = column(0, 0, 1)


class Shape(ABC):
    centre: Floats
    bounding_radius: float  # of a sphere about the centre
    extent: tuple[float, float]  # length along u and along v

    @abstractmethod
    def distance(self, origins: Floats, directions: Floats) -> Floats:
        """How far each ray goes before it hits; infinite for a miss."""

    @abstractmethod
    def normals(self, points: Floats) -> Floats:
        """Unit normals on the visible side."""

    @abstractmethod
    def chart(self, points: Floats) -> tuple[Floats, Floats]:
        """The (u, v) of points on the surface."""

    @abstractmethod
    def locate(self, u: Floats, v: Floats) -> Floats:
        """The inverse of `chart`."""


class Panel(Shape):
    """A rectangle with edges `across` and `along`, facing their cross product."""

    def __init__(self, centre: Floats, across: Floats, along: Floats) -> None:
        self.centre, self._across, self._along = centre, across, along
        self.extent = (float(np.linalg.norm(across)), float(np.linalg.norm(along)))
        self.bounding_radius = math.hypot(*self.extent) / 2
        self._normal = unit(np.cross(across, along, axis=0))

    def distance(self, origins: Floats, directions: Floats) -> Floats:
        t = dot(self.centre - origins, self._normal) / dot(directions, self._normal)
        u, v = self.chart(origins + t * directions)
        # A hair of overlap keeps rays from slipping between the faces of a box.
        return np.where((t > 0) & (np.maximum(abs(u - 0.5), abs(v - 0.5)) < 0.5001), t, np.inf)

    def normals(self, points: Floats) -> Floats:
        return np.broadcast_to(self._normal, points.shape)

    def chart(self, points: Floats) -> tuple[Floats, Floats]:
        offsets = points - self.centre
        return (
            dot(offsets, self._across / self.extent[0] ** 2) + 0.5,
            dot(offsets, self._along / self.extent[1] ** 2) + 0.5,
        )

    def locate(self, u: Floats, v: Floats) -> Floats:
        return self.centre + self._across * (u - 0.5) + self._along * (v - 0.5)


class Ring(Shape):
    """A level annulus that faces up; a disc if `inner` is 0."""

    def __init__(self, centre: Triple, inner: float, outer: float) -> None:
        self.centre, self.bounding_radius, self._inner = column(*centre), outer, inner
        self.extent = (math.tau * outer, outer - inner)

    def distance(self, origins: Floats, directions: Floats) -> Floats:
        t = (self.centre[2] - origins[2]) / directions[2]
        offsets = origins + t * directions - self.centre
        squared = dot(offsets, offsets)
        return np.where(
            (t > 0) & (squared >= self._inner**2) & (squared <= self.bounding_radius**2), t, np.inf
        )

    def normals(self, points: Floats) -> Floats:
        return np.broadcast_to(_UP, points.shape)

    def chart(self, points: Floats) -> tuple[Floats, Floats]:
        offsets = points - self.centre
        return _turn(offsets), (np.sqrt(dot(offsets, offsets)) - self._inner) / self.extent[1]

    def locate(self, u: Floats, v: Floats) -> Floats:
        return self.centre + _around(u, self._inner + v * self.extent[1], np.zeros_like(v))


class Lathe(Shape):
    """An upright quadric of revolution with the given radii at its bottom, middle and top.

    Its squared radius is quadratic in height, which covers spheres, cylinders, cones and necks.
    """

    def __init__(self, base: Triple, height: float, radii: Triple, *, hollow: bool = False) -> None:
        bottom, middle, top = (radius**2 for radius in radii)
        self._half = height / 2
        self._constant = middle
        self._linear = (top - bottom) / height
        self._quadratic = ((top + bottom) / 2 - middle) / self._half**2
        self._side = -1.0 if hollow else 1.0
        self.centre = column(base[0], base[1], base[2] + self._half)
        z = np.linspace(-self._half, self._half, 33)
        self.bounding_radius = 1.01 * float(np.hypot(self._radius(z), z).max())
        self.extent = (math.tau * max(radii), math.pi * max(self._half, np.ptp(radii).item() / 2))

    def distance(self, origins: Floats, directions: Floats) -> Floats:
        x, y, z = origins - self.centre
        dx, dy, dz = directions
        a = dx * dx + dy * dy - self._quadratic * dz * dz
        half_b = x * dx + y * dy - (self._quadratic * z + self._linear / 2) * dz
        c = x * x + y * y - self._squared_radius(z)
        # This form of the roots stays accurate for rays that run along a cone, where a is 0.
        q = -half_b - np.copysign(np.sqrt(half_b * half_b - a * c), half_b)
        first, second = (
            np.where((t > 0) & (abs(z + t * dz) < self._half + 1e-4), t, np.inf)
            for t in (q / a, c / q)
        )
        nearer: Floats = np.minimum(first, second)
        return nearer

    def normals(self, points: Floats) -> Floats:
        x, y, z = points - self.centre
        return unit(np.stack([x, y, -self._quadratic * z - self._linear / 2])) * self._side

    def chart(self, points: Floats) -> tuple[Floats, Floats]:
        offsets = points - self.centre
        # Rows crowd towards both ends, which spaces them evenly over a sphere.
        return _turn(offsets), np.arccos(np.clip(offsets[2] / self._half, -1, 1)) / math.pi

    def locate(self, u: Floats, v: Floats) -> Floats:
        z = np.cos(v * math.pi) * self._half
        return self.centre + _around(u, self._radius(z), z)

    def _squared_radius(self, z: Floats) -> Floats:
        return self._constant + (self._linear + self._quadratic * z) * z

    def _radius(self, z: Floats) -> Floats:
        return np.sqrt(np.maximum(self._squared_radius(z), 0))


class Shifted(Shape):
    """A shape moved by `offset`. Its chart goes with it, and so does whatever is baked on it."""

    def __init__(self, shape: Shape, offset: Floats) -> None:
        self._shape, self._offset = shape, offset
        self.centre, self.bounding_radius, self.extent = (
            shape.centre + offset,
            shape.bounding_radius,
            shape.extent,
        )

    def distance(self, origins: Floats, directions: Floats) -> Floats:
        return self._shape.distance(origins - self._offset, directions)

    def normals(self, points: Floats) -> Floats:
        return self._shape.normals(points - self._offset)

    def chart(self, points: Floats) -> tuple[Floats, Floats]:
        return self._shape.chart(points - self._offset)

    def locate(self, u: Floats, v: Floats) -> Floats:
        return self._shape.locate(u, v) + self._offset


def sphere(lowest_point: Triple, radius: float) -> Lathe:
    return Lathe(lowest_point, 2 * radius, (0, radius, 0))


def _turn(offsets: Floats) -> Floats:
    turn: Floats = np.arctan2(offsets[1], offsets[0]) / math.tau + 0.5
    return turn


def _around(turn: Floats, radius: Floats, z: Floats) -> Floats:
    angle = (turn - 0.5) * math.tau
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), z])
