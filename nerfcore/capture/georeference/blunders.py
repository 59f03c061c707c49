"""Which control points have wrong coordinates."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from nerfcore.capture.georeference.fit import ControlNetwork, Mask, rms, similarity_jacobian
from nerfcore.capture.georeference.gcp_list import FEWEST_POINTS
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.similarity import similarity, transformed

_MOST_TRIPLES = 500
_SUSPECT = 3  # times the usual error of a robust fit
# Times the others' usual error, by their number: of a few, that error is itself unsure.
_BLUNDER, _BLUNDER_AMONG_FEW = 4, {3: 15, 4: 6}
_AS_GOOD = 3  # times the error that is left, for another point to be as likely the blunder
_ALWAYS_PLAIN = 8  # points, from which on no two explanations are compared


def without_blunders(network: ControlNetwork, used: Mask, least: float) -> tuple[Mask, Mask]:
    """Those to use; and those of which one is a blunder, where too few points tell which.

    No error of less than `least`, in the model's units, is a blunder.
    """
    unsure = np.zeros_like(used)
    if used.sum() <= FEWEST_POINTS:
        return used, unsure
    trusted = _trusted(network, used)
    least *= float(np.linalg.norm(network.fit(trusted).matrix[0, :3]))
    while (used & ~trusted).any():
        limit = _BLUNDER_AMONG_FEW.get(int(trusted.sum()), _BLUNDER) * _usual(network, trusted)
        cleared = used & ~trusted & (_scaled_errors(network, trusted) <= max(limit, least / 2))
        if not cleared.any():
            break
        trusted = trusted | cleared
    left = max(_AS_GOOD * _residual(network, trusted), least / 10)
    for blunder in np.flatnonzero(used & ~trusted) if trusted.sum() < _ALWAYS_PLAIN else ():
        for other in np.flatnonzero(trusted):
            swapped = trusted.copy()
            swapped[[blunder, other]] = True, False
            unsure[[blunder, other]] |= _residual(network, swapped) <= left
    return trusted | unsure, unsure


def _residual(network: ControlNetwork, used: Mask) -> float:
    return rms(np.linalg.norm(network.fit(used).errors[used], axis=1))


def _scaled_errors(network: ControlNetwork, used: Mask) -> Float64:
    """Of the other points, less what their distance from the used ones would excuse."""
    offsets = network.surveyed - network.surveyed[used].mean(axis=0)
    rows = similarity_jacobian(offsets / rms(offsets[used]), np.zeros(3)).reshape(-1, 3, 7)
    known = rows[network.is_fitted & used[:, None]]
    spreads = np.eye(3) + rows @ np.linalg.inv(known.T @ known + 1e-9 * np.eye(7)) @ rows.mT
    errors = network.fit(used).errors
    weighted = np.linalg.solve(spreads, errors[..., None])[..., 0]
    return np.asarray(np.sqrt(np.vecdot(errors, weighted)))


def _usual(network: ControlNetwork, used: Mask) -> float:
    if used.sum() == FEWEST_POINTS:  # whose 9 coordinates leave 2 to spare
        return float(np.sqrt(9 / 2)) * _residual(network, used)
    numbers = np.arange(len(used))
    return rms(np.array([_scaled_errors(network, used & (numbers != n))[n] for n in numbers[used]]))


def _trusted(network: ControlNetwork, used: Mask) -> Mask:
    """By least trimmed squares, which up to half of the points cannot move."""
    numbers = np.flatnonzero(used)
    count, best, best_cost = min((len(numbers) + 4) // 2, len(numbers) - 1), used, np.inf
    for triple in _triples(numbers):
        matrix = similarity(network.found[triple], network.surveyed[triple])
        misses = (transformed(matrix, network.found) - network.surveyed) * network.is_known
        nearest = numbers[np.argsort(np.square(misses[numbers]).sum(axis=1))[:count]]
        if (cost := np.square(misses[nearest]).sum()) < best_cost:
            best, best_cost = np.isin(np.arange(len(used)), nearest), cost
    errors = np.linalg.norm(network.fit(best).errors, axis=1)
    return np.asarray(used & (errors <= _SUSPECT * rms(errors[best])) | best)


def _triples(numbers: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    if len(numbers) ** 3 / 6 <= _MOST_TRIPLES:
        return list(map(np.array, combinations(numbers, 3)))
    random = np.random.default_rng(0)
    return [random.choice(numbers, 3, replace=False) for _ in range(_MOST_TRIPLES)]
