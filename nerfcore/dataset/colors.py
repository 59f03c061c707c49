"""The points' colours, from training views alone. The scene's own average held-out photos in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nerfcore.dataset.tracks import Tracks
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.point_index import PointIndex
from nerfcore.geometry.view import View

# A point without a track counts as occluded if it is this much deeper than another in its cell.
_DEPTH_CELLS, _OCCLUDED_BEYOND = 32, 1.1
_OCCLUDED_WEIGHT = 1e-3  # not 0, so that a point that always seems occluded gets a colour


@dataclass(frozen=True)
class Samples:
    """The pixels of one view on which points fall."""

    points: NDArray[np.intp]  # (N,)
    colors: NDArray[np.uint8]  # (N, 3)
    weights: Float64  # (N,)


class PointColors:
    """The weighted mean of each point's samples."""

    def __init__(self, positions: Float64, tracks: Tracks) -> None:
        self._positions, self._tracks = positions, tracks
        self._untracked = PointIndex(positions[tracks.untracked]) if len(tracks.untracked) else None
        self._sums, self._weights = np.zeros((len(positions), 3)), np.zeros(len(positions))

    def sample(self, number: int, view: View) -> Samples:
        """Of the points that the view observes, and of those in its frustum that have no track."""
        camera, tracked = view.camera, self._tracks.observations(number).points
        near = self._untracked.near_view(camera) if self._untracked else slice(0)
        points = np.concatenate([tracked, self._tracks.untracked[near]])
        pixels, inside = camera.project(self._positions[points])
        has_track = (np.arange(len(points)) < len(tracked))[inside]
        points, (x, y) = points[inside], pixels[inside].astype(int).T

        depths = (self._positions[points] - camera.center) @ camera.forward
        cells = y * _DEPTH_CELLS // camera.height, x * _DEPTH_CELLS // camera.width
        nearest = np.full((_DEPTH_CELLS, _DEPTH_CELLS), np.inf)
        np.minimum.at(nearest, cells, depths)
        visible = has_track | (depths <= _OCCLUDED_BEYOND * nearest[cells])
        weights, colors = np.where(visible, 1, _OCCLUDED_WEIGHT), view.pixels.numpy()[y, x]
        if view.valid is not None:
            weights *= view.valid.numpy()[y, x] > 0
        if colors.shape[1] == 4:
            weights *= colors[:, 3] / 255
        return Samples(points, colors[:, :3], weights)

    def add(self, samples: Samples) -> None:
        np.add.at(self._sums, samples.points, samples.colors * samples.weights[:, None])
        np.add.at(self._weights, samples.points, samples.weights)

    def result(self) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        """The indices of the points that some view has coloured, and their colours."""
        seen = np.flatnonzero(self._weights)
        colors = np.empty((len(seen), 3), np.uint8)
        for channel, sums in enumerate(self._sums.T):
            colors[:, channel] = np.rint(sums[seen] / self._weights[seen])
        return seen, colors
