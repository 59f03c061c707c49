"""Fitting a model to control points: a similarity, and as much bending as they give evidence of.

It is least-squares collocation. The points' errors are the survey's own, which are independent, and
the model's, whose covariance follows from its tie points. Nobody states the survey's accuracy, so
the ratio of the two is the one of greatest restricted likelihood.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space
from scipy.spatial.transform import Rotation

from nerfcore.capture.georeference.gcp_list import FEWEST_POINTS
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.similarity import similarity, transformed

Mask = NDArray[np.bool_]

_RATIOS = np.geomspace(0.1, 1e6, 29)  # of the model's largest variance to the survey's
_LEAST_EVIDENCE = 2  # for bending, as a difference of log likelihoods


@dataclass(frozen=True, eq=False)
class Bending:
    """How the model's control points can move against each other."""

    covariance: Float64  # (3 * points, 3 * points), in the model's units, for errors of a pixel
    most_cost: float  # that the tie points may take, in squared pixels
    least_error: float  # of a point, in the model's units: no mark is exact


@dataclass(frozen=True, eq=False)
class Fit:
    matrix: Float64  # (3, 4), from the model to east, north and up
    errors: Float64  # (points, 3), fitted less surveyed; 0 for a height that is not known
    forces: Float64  # (points, 3): the covariance times these is the bend


@dataclass(frozen=True, eq=False)
class ControlNetwork:
    found: Float64  # (points, 3), in the model
    surveyed: Float64  # in metres east, north and up
    is_known: Mask  # (points, 3). Another coordinate is only a guess
    is_fitted: Mask  # the known ones, and any guesses that have to hold the model level
    bending: Bending | None = None

    def fit(self, used: Mask) -> Fit:
        rows = (self.is_fitted & used[:, None]).ravel()
        matrix = self._similarity(used, rows)
        placed = transformed(matrix, self.found)
        design, misses = similarity_jacobian(placed), (self.surveyed - placed).ravel()
        forces = np.zeros(len(rows))
        if self.bending and rows.sum() > design.shape[1]:
            linear = np.kron(np.eye(len(placed)), matrix[:, :3])
            covariance = linear @ self.bending.covariance @ linear.T
            given = design[rows], covariance[np.ix_(rows, rows)], misses[rows]
            least = self.bending.least_error * float(np.linalg.norm(matrix[0, :3]))
            forces[rows] = _likeliest_forces(*given, self.bending.most_cost, least)
            misses = misses - covariance @ forces
            misses -= design @ np.linalg.lstsq(design[rows], misses[rows])[0]
        errors = -misses.reshape(-1, 3) * self.is_known
        return Fit(matrix, errors, forces.reshape(-1, 3) @ matrix[:, :3])

    def left_out_errors(self, used: Mask) -> Float64:
        """(points,): of the fit to the other used points; NaN if those are too few."""
        errors = np.linalg.norm(self.fit(used).errors, axis=1)
        for point in np.flatnonzero(used):
            others = used & (np.arange(len(used)) != point)
            is_enough = others.sum() >= FEWEST_POINTS
            errors[point] = np.linalg.norm(self.fit(others).errors[point]) if is_enough else np.nan
        return np.asarray(errors)

    def _similarity(self, used: Mask, rows: Mask) -> Float64:
        matrix = similarity(self.found[used], self.surveyed[used])
        for _ in range(0 if self.is_fitted[used].all() else 5):
            placed = transformed(matrix, self.found)
            misses, middle = (self.surveyed - placed).ravel(), placed.mean(axis=0)
            step = np.linalg.lstsq(similarity_jacobian(placed)[rows], misses[rows])[0]
            linear = np.exp(step[6]) * Rotation.from_rotvec(step[3:6]).as_matrix()
            matrix = linear @ matrix
            matrix[:, 3] += step[:3] + middle - linear @ middle
        return matrix


def rms(values: Float64) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def similarity_jacobian(points: Float64, middle: Float64 | None = None) -> Float64:
    """(3 * points, 7): by a shift, and by a rotation and a scale about `middle`, or their mean."""
    offsets = points - (points.mean(axis=0) if middle is None else middle)
    shifts = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    rotations = np.cross(np.eye(3), offsets[:, None]).mT
    return np.concatenate([shifts, rotations, offsets[:, :, None]], axis=2).reshape(-1, 7)


def _likeliest_forces(
    design: Float64, covariance: Float64, misses: Float64, most_cost: float, least_error: float
) -> Float64:
    contrasts = null_space(design.T)  # what no similarity changes
    variances, modes = np.linalg.eigh(contrasts.T @ covariance @ contrasts)
    variances, modes = variances.clip(min=0), contrasts @ modes
    sizes = modes.T @ misses
    if not variances.any():
        return np.zeros_like(misses)
    ratios = np.append(0, _RATIOS / variances.max())[:, None]
    spreads = 1 + ratios * variances
    own = spreads * (sizes**2 / spreads).mean(axis=1, keepdims=True).clip(min=least_error**2)
    likelihoods = -(np.log(own) + sizes**2 / own).sum(axis=1) / 2
    likelihoods[0] += _LEAST_EVIDENCE
    forces = ratios * sizes / spreads
    likelihoods[(variances * forces**2).sum(1) > most_cost] = -np.inf
    return np.asarray(modes @ forces[likelihoods.argmax()])
