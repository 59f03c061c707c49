"""Cameras, points and their observations as arrays, with COLMAP's SIMPLE_RADIAL projection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.camera import Float64

OBSERVATION = np.dtype([("point", "<i8"), ("photo", "<i4"), ("feature", "<i4"), ("xy", "<f4", 2)])
Observations = NDArray[Any]  # of OBSERVATION

_WIDEST = 10  # the tangent of an angle from the axis, beyond which no lens sees
_UNSEEN = 1e4  # pixels: the residual of a point that the camera cannot see
_TRIANGULATION_STEPS = 3


@dataclass(frozen=True)
class Cameras:
    """A row for each photo."""

    rotations: Float64  # (photos, 3, 3), from the world
    centers: Float64  # (photos, 3)
    intrinsics: Float64  # (photos, 4): focal length, principal point and radial distortion

    def transformed(self, by: pycolmap.Sim3d) -> Self:
        rotations = self.rotations @ by.rotation.matrix().T
        return replace(self, rotations=rotations, centers=moved(by, self.centers))


@dataclass(frozen=True)
class Tracks:
    positions: Float64  # (points, 3)
    colors: NDArray[np.uint8]
    observations: Observations  # in the order of their points, each of which has some

    @classmethod
    def of(cls, positions: Float64, colors: NDArray[np.uint8], observations: Observations) -> Self:
        """From observations in any order. Points with fewer than two are left out."""
        is_kept = np.bincount(observations["point"], minlength=len(positions)) >= 2
        kept = observations[is_kept[observations["point"]]]
        kept = kept[np.argsort(kept["point"], kind="stable")]
        kept["point"] = (is_kept.cumsum() - 1)[kept["point"]]
        return cls(positions[is_kept], colors[is_kept], kept)

    @classmethod
    def joined(cls, chunks: Sequence[Self]) -> Self:
        observations = np.concatenate([tracks.observations for tracks in chunks])
        lengths = np.concatenate([tracks.lengths for tracks in chunks])
        observations["point"] = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.concatenate([tracks.positions for tracks in chunks])
        return cls(positions, np.concatenate([tracks.colors for tracks in chunks]), observations)

    def only(self, is_kept: NDArray[np.bool_]) -> Self:
        """`is_kept` has a value for each observation."""
        return self.of(self.positions, self.colors, self.observations[is_kept])

    @property
    def lengths(self) -> NDArray[np.intp]:
        return np.bincount(self.observations["point"], minlength=len(self.positions))

    def reduced(self, values: NDArray[Any], by: np.ufunc = np.add) -> NDArray[Any]:
        """For each point, the sum of its observations' values."""
        lengths = self.lengths
        return np.asarray(by.reduceat(values, lengths.cumsum() - lengths))


class Projection:
    """Of a point for each observation: its residual in pixels, and that residual's Jacobians."""

    def __init__(self, cameras: Cameras, points: Float64, observations: Observations) -> None:
        photos = observations["photo"]
        self._rotations, lens = cameras.rotations[photos], cameras.intrinsics[photos]
        local = np.einsum("oij,oj->oi", self._rotations, points - cameras.centers[photos])
        self.is_seen = np.hypot(local[:, 0], local[:, 1]) < _WIDEST * local[:, 2]
        local[~self.is_seen] = 0, 0, 1
        self._local, self._plane = local, local[:, :2] / local[:, 2:]
        self._focal, self._radial = lens[:, :1], lens[:, 3:]
        self._squared = np.einsum("oi,oi->o", self._plane, self._plane)[:, None]
        self._zoom = self._focal * (1 + self._radial * self._squared)
        self.residuals = self._zoom * self._plane + lens[:, 1:3] - observations["xy"]
        self.errors = np.where(self.is_seen, np.hypot(*self.residuals.T), _UNSEEN)

    def costs(self, scale: float) -> Float64:
        """By Cauchy's loss, whose `scale` is in pixels."""
        return np.asarray(np.log1p(np.square(self.errors / scale)))

    def linearised(self, scale: float) -> tuple[Float64, Float64]:
        """The residuals and their Jacobians by the points, (n, 2, 3), weighted by that loss."""
        weights = self._weights(scale)
        return weights * self.residuals, weights[:, :, None] * self._by_local() @ self._rotations

    def by_camera(self, scale: float) -> Float64:
        """(n, 2, 8): by its rotation in its own frame, centre, log focal length, distortion."""
        by_local, jacobians = self._by_local(), np.empty((len(self._local), 2, 8))
        jacobians[:, :, :3] = np.cross(self._local[:, None], by_local)
        jacobians[:, :, 3:6] = -by_local @ self._rotations
        jacobians[:, :, 6] = self._zoom * self._plane
        jacobians[:, :, 7] = self._focal * self._squared * self._plane
        return self._weights(scale)[:, :, None] * jacobians

    def _weights(self, scale: float) -> Float64:
        return np.asarray(self.is_seen / np.hypot(1, self.errors / scale))[:, None]

    def _by_local(self) -> Float64:
        (x, y), depth = self._plane.T, self._local[:, 2]
        zoom, bend = self._zoom[:, 0] / depth, 2 * (self._focal * self._radial)[:, 0] / depth
        xx, xy, yy = zoom + bend * x * x, bend * x * y, zoom + bend * y * y
        return np.stack([xx, xy, -xx * x - xy * y, xy, yy, -xy * x - yy * y], 1).reshape(-1, 2, 3)


def by_photo(observations: Observations) -> dict[int, Observations]:
    ordered = observations[np.argsort(observations["photo"], kind="stable")]
    photos, starts = np.unique(ordered["photo"], return_index=True)
    return dict(zip(photos.tolist(), np.split(ordered, starts[1:]), strict=False))


def project(cameras: Cameras, tracks: Tracks) -> Projection:
    return Projection(cameras, tracks.positions[tracks.observations["point"]], tracks.observations)


def moved(by: pycolmap.Sim3d, points: Float64) -> Float64:
    matrix = by.matrix()
    return np.asarray(points @ matrix[:, :3].T + matrix[:, 3])


def point_normals(tracks: Tracks, jacobians: Float64) -> Float64:
    """Each point's normal matrix, damped so that one without parallax can be inverted."""
    return _damped(tracks.reduced(jacobians.mT @ jacobians))


def _damped(normals: Float64) -> Float64:
    traces = np.trace(normals, axis1=1, axis2=2)[:, None, None]
    return np.asarray(normals + np.where(traces > 0, 1e-9 * traces, 1) * np.eye(3))


def triangulated(cameras: Cameras, tracks: Tracks, scale: float) -> tuple[Tracks, float]:
    """With its points moved to where they fit these cameras best, and the cost that is left.

    Each starts from where it was, or from the midpoint of its rays if that fits better.
    """
    costs = tracks.reduced(project(cameras, tracks).costs(scale))
    for step in range(_TRIANGULATION_STEPS + 1):
        if step:
            residuals, jacobians = project(cameras, tracks).linearised(scale)
            gradients = tracks.reduced(jacobians.mT @ residuals[:, :, None])
            change = np.linalg.solve(point_normals(tracks, jacobians), gradients)[:, :, 0]
            trial = replace(tracks, positions=tracks.positions - change)
        else:
            trial = replace(tracks, positions=_midpoints(cameras, tracks))
        new_costs = tracks.reduced(project(cameras, trial).costs(scale))
        positions = np.where((new_costs < costs)[:, None], trial.positions, tracks.positions)
        tracks, costs = replace(tracks, positions=positions), np.fmin(costs, new_costs)
    return tracks, float(costs.sum())


def _midpoints(cameras: Cameras, tracks: Tracks) -> Float64:
    photos = tracks.observations["photo"]
    lens = cameras.intrinsics[photos]
    plane = (tracks.observations["xy"] - lens[:, 1:3]) / lens[:, :1]  # as if without distortion
    rays = np.einsum("oi,oij->oj", np.insert(plane, 2, 1, axis=1), cameras.rotations[photos])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    across = np.eye(3) - rays[:, :, None] * rays[:, None]
    offsets = cameras.centers[photos] - tracks.positions[tracks.observations["point"]]
    sums = tracks.reduced(across @ offsets[:, :, None])
    return tracks.positions + np.linalg.solve(_damped(tracks.reduced(across)), sums)[:, :, 0]


def parallaxes(cameras: Cameras, tracks: Tracks) -> Float64:
    """For each point, about the widest angle between two of its rays, in degrees."""
    points = tracks.observations["point"]
    rays = tracks.positions[points] - cameras.centers[tracks.observations["photo"]]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    lengths = tracks.lengths
    firsts = lengths.cumsum() - lengths
    # The ray furthest from any one of them is an outermost.
    outermost = np.lexsort([np.einsum("oi,oi->o", rays, rays[firsts][points]), points])[firsts]
    cosines = tracks.reduced(np.einsum("oi,oi->o", rays, rays[outermost][points]), np.minimum)
    return np.asarray(np.degrees(np.arccos(cosines.clip(-1, 1))))
