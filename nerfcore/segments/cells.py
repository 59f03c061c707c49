"""The ground, and the cells into which it is cut.

A cell is a column over a rectangle of the ground. It holds its low edges but not its high ones, and
the outer cells have no end, so every place has exactly one owner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nerfcore.geometry.bounds import FEWEST_POINTS
from nerfcore.geometry.camera import Camera, Float64

_FLAT = 0.3  # at most, the points' spread off a plane over their lesser spread along it


@dataclass(frozen=True, eq=False)
class Ground:
    origin: Float64
    axes: Float64  # (3, 3): two rows along the ground, and then up
    flat: bool  # whether the scene lies along it

    def places(self, points: Float64) -> Float64:
        """(..., 3) to (..., 2)"""
        return np.asarray((points - self.origin) @ self.axes[:2].T)

    def heights(self, points: Float64) -> Float64:
        return np.asarray((points - self.origin) @ self.axes[2])


def trimmed(points: Float64) -> Float64:
    """Without the strays that pose estimation leaves far from everything."""
    if len(points) < FEWEST_POINTS:
        return points[:0]
    low, high = np.quantile(points, [0.02, 0.98], axis=0)
    margin = 0.25 * (high - low).max()
    return points.compress(((points >= low - margin) & (points <= high + margin)).all(axis=1), 0)


def find_ground(cameras: Sequence[Camera], points: Float64, center: Float64) -> Ground:
    """The plane of most points if there is one, and else the one that the photos call level."""
    eyes = np.array([camera.center for camera in cameras])
    cloud = points if len(points) else eyes
    near, flat = cloud, False
    for _ in range(5):  # each fit drops what stands highest above the last
        spread, axes = np.linalg.eigh(np.cov(near.T, bias=True))
        up, origin = axes[:, 0], near.mean(axis=0)
        heights = abs((cloud - origin) @ up)
        near = cloud[heights <= np.quantile(heights, 0.8)]
        flat = bool(len(points)) and spread[0] < _FLAT**2 * spread[1]
    if not flat:
        upright = -np.mean([camera.rotation[1] for camera in cameras], axis=0)
        up = upright / np.linalg.norm(upright) if np.linalg.norm(upright) > 0.5 else up
        origin = center
    elif np.median((eyes - origin) @ up) < 0:
        up = -up
    level = np.eye(3) - np.outer(up, up)
    longest = np.linalg.eigh(level @ (np.cov(cloud.T, bias=True) + np.eye(3)) @ level)[1][:, 2]
    return Ground(origin, np.array([longest, np.cross(up, longest), up]), bool(flat))


def within(places: Float64, low: Float64, high: Float64) -> NDArray[np.bool_]:
    x, y = places[..., 0], places[..., 1]
    return np.asarray((x >= low[0]) & (x < high[0]) & (y >= low[1]) & (y < high[1]))


class Cut(NamedTuple):
    axis: int
    at: float
    above: bool  # the side on which the cell lies


@dataclass(frozen=True, eq=False)
class Cell:
    cuts: tuple[Cut, ...]  # from the first of all down to its own
    margin: float = 0.0  # by which it overlaps its neighbours in training

    def box(self, grown: float = 0.0) -> Float64:
        """(2, 2): the low and the high corner."""
        box = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])
        for axis, at, above in self.cuts:
            box[1 - above, axis] = at - grown if above else at + grown
        return box

    def holds(self, places: Float64, grown: float = 0.0) -> NDArray[np.bool_]:
        return within(places, *self.box(grown))

    def crossing(
        self, eye: Float64, slopes: Float64, grown: float = 0.0
    ) -> tuple[Float64, Float64]:
        """From when to when the lines eye + t * slopes (..., 2) are inside. Empty for a miss."""
        enter, leave = np.zeros(slopes.shape[:-1]), np.full(slopes.shape[:-1], np.inf)
        for axis, at, above in self.cuts:
            face = at - grown if above else at + grown
            slope = np.where(slopes[..., axis] == 0, 1e-100, slopes[..., axis])
            t, inward = (face - eye[..., axis]) / slope, (slope > 0) == above
            enter = np.where(inward, np.maximum(enter, t), enter)
            leave = np.where(inward, leave, np.minimum(leave, t))
        return enter, leave


def cut_cells(
    places: Float64, weights: Float64, count: int, cuts: tuple[Cut, ...] = ()
) -> list[Cell]:
    """So many cells of equal weight, each cut across its longer side."""
    if count == 1:
        return [Cell(cuts)]
    lower, axis, at = count // 2, 0, 0.0
    if len(places):
        axis = int(np.diff(np.quantile(places, [0.05, 0.95], axis=0), axis=0).argmax())
        at = float(
            np.quantile(places[:, axis], lower / count, weights=weights, method="inverted_cdf")
        )
    cells = []
    for above, share in ((False, lower), (True, count - lower)):
        own = (places[:, axis] >= at) == above
        cells += cut_cells(places[own], weights[own], share, (*cuts, Cut(axis, at, above)))
    return cells


def front_to_back(cells: Sequence[Cell], eye: Float64) -> list[int]:
    """An order that every ray from this place keeps: at each cut, the eye's own side first."""

    def sides(number: int) -> list[bool]:
        return [above != (eye[axis] >= at) for axis, at, above in cells[number].cuts]

    return sorted(range(len(cells)), key=sides)
