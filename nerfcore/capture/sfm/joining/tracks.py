"""The whole scene's tracks: those of the submodels, merged where they have features in common."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nerfcore.capture.sfm.bundle import (
    OBSERVATION,
    Cameras,
    Observations,
    Projection,
    Tracks,
    by_photo,
    moved,
)
from nerfcore.capture.sfm.databases import MatchReader
from nerfcore.capture.sfm.graph import Graph, neighbours
from nerfcore.capture.sfm.submodels import Submodel
from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.camera import Float64
from nerfcore.store.scratch import ScratchArrays

LARGEST_ERROR = 4.0  # pixels, as in COLMAP's mappers

_POINT = np.dtype([("position", "<f8", 3), ("color", "u1", 3)])
_POINTS_AT_ONCE = 2048
_MISALIGNMENT = 0.15  # of the focal length: the most that adjustment is trusted to remove
_PAIRS_PER_PHOTO = 4  # that are followed from a submodel to each photo outside it


class MergedTracks:
    """`cameras` are the scene's, of which `is_posed` marks those that have been aligned."""

    def __init__(
        self,
        cameras: Cameras,
        is_posed: NDArray[np.bool_],
        graph: Graph,
        matches: MatchReader,
        most_points: int,
    ) -> None:
        self._cameras, self._is_posed = cameras, is_posed
        self._graph, self._matches = graph, matches
        self._points = ScratchArrays(1, _POINT)
        self._by_point = ScratchArrays(most_points // _POINTS_AT_ONCE + 1, OBSERVATION)
        self._by_photo = ScratchArrays(len(is_posed), OBSERVATION)

    @property
    def counts(self) -> NDArray[np.intp]:
        """Of each photo's observations."""
        return np.array(self._by_photo.lengths)

    def __iter__(self) -> Iterator[Tracks]:
        for first in range(0, self._points.lengths[0], _POINTS_AT_ONCE):
            points = self._points.read(0, first, _POINTS_AT_ONCE)
            observations = self._by_point.read(first // _POINTS_AT_ONCE)
            observations["point"] -= first
            yield Tracks.of(points["position"], points["color"], observations)

    def add(self, model: Submodel, frame: pycolmap.Sim3d) -> None:
        positions, own = moved(frame, model.tracks.positions), model.tracks.observations.copy()
        own["photo"] = model.photos[own["photo"]]
        views = {photo: self._fitting(seen, positions) for photo, seen in by_photo(own).items()}
        views |= dict(self._continued(views, positions))

        ids = self._earlier_points(views, len(positions))
        new = np.empty(np.count_nonzero(is_new := ids < 0), _POINT)
        new["position"], new["color"] = positions[is_new], model.tracks.colors[is_new]
        ids[is_new] = self._points.lengths[0] + np.arange(len(new))
        self._points.append(0, new)

        added = [own[:0]]
        for photo, seen in views.items():
            seen["point"], known = ids[seen["point"]], self._by_photo.read(photo)
            for field in ("feature", "point"):  # neither may be in a photo's observations twice
                seen = seen[~np.isin(seen[field], known[field])]
                seen = seen[np.unique(seen[field], return_index=True)[1]]
            self._by_photo.append(photo, seen)
            added.append(seen)
        observations = np.concatenate(added)
        self._by_point.distribute(observations["point"] // _POINTS_AT_ONCE, observations)

    def _fitting(self, seen: Observations, positions: Float64) -> Observations:
        """Of one photo's, those whose error is about that of the alignment."""
        if not len(seen):
            return seen
        errors = Projection(self._cameras, positions[seen["point"]], seen).errors
        largest = _MISALIGNMENT * self._cameras.intrinsics[seen["photo"][0], 0]
        return seen[errors <= max(LARGEST_ERROR, min(largest, 3 * np.median(errors)))]

    def _continued(
        self, views: dict[int, Observations], positions: Float64
    ) -> Iterator[tuple[int, Observations]]:
        """By matches into other photos, which closes loops between parts that share none."""
        inside = np.array(list(views), np.intp)
        outside = np.setdiff1d(self._graph[inside].indices, inside)
        for photo in outside[self._is_posed[outside]].tolist():
            others, weights = neighbours(self._graph, photo)
            others = others[np.argsort(-weights, kind="stable")]
            links = []
            for other in others[np.isin(others, inside)][:_PAIRS_PER_PHOTO].tolist():
                pairs, seen = self._matches.inliers(photo, other), views[other]
                _, i, j = np.intersect1d(pairs[:, 1], seen["feature"], return_indices=True)
                links.append(np.column_stack([pairs[i, 0], seen["point"][j]]))
            features, points = np.concatenate(links).T
            found = np.empty(len(features), OBSERVATION)
            found["point"], found["photo"], found["feature"] = points, photo, features
            found["xy"] = self._matches.keypoints(photo)[features]
            yield photo, self._fitting(found, positions)

    def _earlier_points(self, views: dict[int, Observations], count: int) -> NDArray[np.int64]:
        """For each point, the id of the one that most of its features already show, or -1."""
        votes = [np.empty(0, np.int64)]
        for photo, seen in views.items():
            known = self._by_photo.read(photo)
            _, i, j = np.intersect1d(seen["feature"], known["feature"], return_indices=True)
            votes.append(known["point"][j] * count + seen["point"][i])
        links, numbers = np.unique(np.concatenate(votes), return_counts=True)
        earlier, own = np.divmod(links[np.argsort(-numbers, kind="stable")], max(count, 1))
        points, firsts = np.unique(own, return_index=True)
        ids = np.full(count, -1, np.int64)
        ids[points] = earlier[firsts]
        return ids
