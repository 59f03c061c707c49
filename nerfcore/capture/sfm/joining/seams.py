"""Where two submodels have posed the same photos, and the similarity that these imply."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nerfcore.capture.sfm.bundle import Observations, by_photo, moved
from nerfcore.capture.sfm.submodels import StoredSubmodel, Submodel
from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.camera import Float64

TOLERANCE = 0.05  # of the distance from a camera to its points
FEWEST_SHARED = 3

_MOST_PHOTOS, _POINTS_PER_PHOTO, _FEWEST_POINTS = 48, 24, 8
# Each submodel has a focal length of its own, and an error in that moves the cameras but hardly
# the points. So a camera may be off by these multiples of what its points may.
_FOR_CENTERS, _FOR_ROTATIONS = 4, 3


@dataclass(frozen=True, eq=False)
class Seam:
    """Each array has the first submodel's values, and then the second's."""

    ends: tuple[int, int]  # the submodels' indices
    rotations: Float64  # (2, photos, 3, 3)
    centers: Float64  # (2, photos, 3)
    points: Float64  # (2, photos, some, 3): what each made of the same features of each photo

    def disagreements(self, second_from_first: pycolmap.Sim3d) -> Float64:
        """For each photo, as a fraction of the distance to its points."""
        rays = self.points[1] - self.centers[1][:, None]
        depths = self.depths[:, :, None]
        offsets = (moved(second_from_first, self.points[0]) - self.points[1]) / depths
        # A point's depth is noisy, so only an error that most of them share counts.
        along = np.sum(offsets * rays / depths, axis=2, keepdims=True)
        across = np.linalg.norm(offsets - along * rays / depths, axis=2)
        of_points = np.hypot(np.median(along[:, :, 0], axis=1), np.median(across, axis=1))
        apart = np.linalg.norm(moved(second_from_first, self.centers[0]) - self.centers[1], axis=1)
        traces = np.sum(self._relative_rotations * second_from_first.rotation.matrix(), axis=(1, 2))
        angles = np.arccos(np.clip((traces - 1) / 2, -1, 1))
        of_centers = apart / np.median(depths, axis=(1, 2))
        return np.asarray(
            np.max([of_points, of_centers / _FOR_CENTERS, angles / _FOR_ROTATIONS], 0)
        )

    @cached_property
    def depths(self) -> Float64:
        """The second's distances from its cameras to their points."""
        return np.asarray(np.linalg.norm(self.points[1] - self.centers[1][:, None], axis=2))

    @cached_property
    def _relative_rotations(self) -> Float64:
        return np.asarray(self.rotations[1].mT @ self.rotations[0])

    @cached_property
    def similarity(self) -> pycolmap.Sim3d:
        """From the first to the second: the best that any one photo gives, fitted to the others."""

        def cost(similarity: pycolmap.Sim3d) -> float:
            return float(self.disagreements(similarity).clip(max=2 * TOLERANCE).sum())

        best = min(self._guesses(), key=cost)
        for _ in range(3):
            errors = np.linalg.norm(moved(best, self.points[0]) - self.points[1], axis=2)
            disagreements = self.disagreements(best)
            agrees = disagreements <= max(2 * TOLERANCE, disagreements.min())
            is_near = errors <= 2 * np.median(errors[agrees]) + 1e-9 * self.depths
            fitted = pycolmap.estimate_sim3d(*self.points[:, is_near & agrees[:, None]])
            best = min(best, fitted or best, key=cost)
        return best

    def _guesses(self) -> Iterator[pycolmap.Sim3d]:
        middles = np.median(self.points, axis=2, keepdims=True)
        depths = np.linalg.norm(self.points - self.centers[:, :, None], axis=3)
        spreads = np.linalg.norm(self.points - middles, axis=3) + 1e-9 * depths
        scales = np.median(spreads[1] / spreads[0], axis=1)
        for photo, (scale, rotation) in enumerate(
            zip(scales, self._relative_rotations, strict=True)
        ):
            first, second = self.points[:, photo]
            shift = np.median(second - scale * first @ rotation.T, axis=0)
            yield pycolmap.Sim3d(scale, pycolmap.Rotation3d(rotation), shift)

    @property
    def shared(self) -> int:
        return len(self.centers[0])

    @cached_property
    def agreeing(self) -> int:
        return int(np.sum(self.disagreements(self.similarity) <= TOLERANCE))


def find_seams(stored: Sequence[StoredSubmodel]) -> Iterator[Seam]:
    holders: dict[int, list[int]] = defaultdict(list)
    for index, model in enumerate(stored):
        for photo in model.photos.tolist():
            holders[photo].append(index)
    for index, model in enumerate(stored):
        later = {other for photo in model.photos for other in holders[photo] if other > index}
        first = model.read()
        for other in sorted(later):
            if seam := seam_of((index, other), first, stored[other].read()):
                yield seam


def seam_of(ends: tuple[int, int], first: Submodel, second: Submodel) -> Seam | None:
    """None if too few photos have points in both."""
    rows = np.array(np.intersect1d(first.photos, second.photos, return_indices=True)[1:])
    rows = rows[:, :: rows.shape[1] // _MOST_PHOTOS + 1]
    models, kept, points = (first, second), [], []
    in_first, in_second = map(_observations_by_photo, models, rows)
    for a, b in rows.T.tolist():
        if a not in in_first or b not in in_second:
            continue
        _, i, j = np.intersect1d(in_first[a]["feature"], in_second[b]["feature"], True, True)
        if len(i) >= _FEWEST_POINTS:
            chosen = np.arange(_POINTS_PER_PHOTO) * len(i) // _POINTS_PER_PHOTO
            ids = in_first[a]["point"][i[chosen]], in_second[b]["point"][j[chosen]]
            points.append([m.tracks.positions[own] for m, own in zip(models, ids, strict=True)])
            kept.append((a, b))
    if len(kept) < FEWEST_SHARED:
        return None
    sides = list(zip(models, np.array(kept).T, strict=True))
    return Seam(
        ends,
        np.array([model.cameras.rotations[own] for model, own in sides]),
        np.array([model.cameras.centers[own] for model, own in sides]),
        np.array(points).swapaxes(0, 1),
    )


def _observations_by_photo(model: Submodel, rows: Sequence[int]) -> dict[int, Observations]:
    observations = model.tracks.observations
    return by_photo(observations[np.isin(observations["photo"], rows)])
