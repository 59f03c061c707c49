"""One frame for all submodels, by averaging the similarities of their seams."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from nerfcore.capture.sfm.bundle import moved
from nerfcore.capture.sfm.graph import Indices, as_graph, components
from nerfcore.capture.sfm.joining.seams import FEWEST_SHARED, TOLERANCE, Seam
from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.camera import Float64

Frames = dict[int, pycolmap.Sim3d]  # from each submodel, by its index, to the common frame

_AGREEING_SHARE = 2 / 3
_LOOP_TOLERANCE = 2 * TOLERANCE  # a loop's drift is shared by its seams, for adjustment to remove
_REWEIGHTINGS = 30


@dataclass(frozen=True)
class Alignment:
    frames: Frames  # of the submodels that are joined
    seams: dict[Seam, float]  # those that join them, with the disagreement that is left
    refused: dict[Seam, str]  # and why
    drifted: list[int]  # submodels that fit some of their neighbours only by missing others


def align(sizes: Sequence[int], seams: Sequence[Seam]) -> Alignment:
    """Of the submodels that good seams connect, the group with most photos is joined."""
    if not sizes:
        return Alignment({}, {}, {}, [])
    at_odds = {
        seam: f"only {seam.agreeing} of {seam.shared} shared photos agree on one similarity"
        for seam in seams
        if seam.agreeing < max(FEWEST_SHARED, _AGREEING_SHARE * seam.shared)
    }
    drifted: list[int] = []
    named: dict[Seam, str] = {}
    while True:
        sound = [s for s in seams if s not in at_odds and not set(s.ends).intersection(drifted)]
        group = _largest_group(sizes, sound, drifted)
        frames, kept, refused = _consistent(group, [s for s in sound if s.ends[0] in group])
        refused |= at_odds
        if (culprit := _outvoted(sizes, group, list(kept), list(refused))) is None:
            return Alignment(frames, kept, named | refused, drifted)
        drifted.append(culprit)
        named |= {seam: why for seam, why in refused.items() if culprit in seam.ends}


def _largest_group(sizes: Sequence[int], seams: Sequence[Seam], without: list[int]) -> list[int]:
    graph = as_graph(len(sizes), np.reshape([seam.ends for seam in seams], (-1, 2)))
    groups = components(graph, np.delete(np.arange(len(sizes)), without))
    largest: list[int] = max(groups, key=lambda group: sum(sizes[i] for i in group)).tolist()
    return largest


def _outvoted(
    sizes: Sequence[int], group: list[int], kept: list[Seam], refused: list[Seam]
) -> int | None:
    """A submodel at odds with several others, which fit together without it."""
    against = Counter(end for s in refused if set(s.ends) <= set(group) for end in s.ends)
    for suspect, count in against.most_common():
        others = [seam for seam in kept if suspect not in seam.ends]
        if count >= max(2, (len(kept) - len(others)) / 2):
            outside = [i for i in range(len(sizes)) if i == suspect or i not in group]
            if len(_largest_group(sizes, others, outside)) == len(group) - 1:
                return suspect
    return None


def _consistent(
    group: list[int], seams: list[Seam]
) -> tuple[Frames, dict[Seam, float], dict[Seam, str]]:
    """Refuse the worst seam until the others hold. Only one in a loop can be off."""
    refused: dict[Seam, str] = {}
    while seams:
        frames = _averaged(group, seams)
        errors = np.array([_disagreement(seam, frames) for seam in seams])
        if errors.max() <= _LOOP_TOLERANCE:
            return frames, dict(zip(seams, errors.tolist(), strict=True)), refused
        refused[seams.pop(int(errors.argmax()))] = (
            f"by the other seams, their shared photos lie apart by {errors.max():.0%} of the"
            " distance to what they show"
        )
    return {group[0]: pycolmap.Sim3d()}, {}, refused


def _disagreement(seam: Seam, frames: Frames) -> float:
    first, second = seam.ends
    return float(np.median(seam.disagreements(frames[second].inverse() * frames[first])))


def _averaged(group: list[int], seams: Sequence[Seam]) -> Frames:
    """Rotations, then log scales, then translations: each is linear, given those before it."""
    ends = np.searchsorted(group, [seam.ends for seam in seams])
    similarities, ones = [seam.similarity for seam in seams], np.ones((len(seams), 1, 1))
    solved = partial(_robustly_solved, ends, np.array([seam.agreeing for seam in seams]))

    inverses = np.array([similarity.rotation.matrix().T for similarity in similarities])
    left, _, right = np.linalg.svd(solved(inverses, np.zeros_like(inverses), np.eye(3), ones).mT)
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    rotations = left @ right
    log_ratios = np.log([similarity.scale for similarity in similarities])
    scales = np.exp(solved(ones, log_ratios[:, None, None], np.zeros((1, 1)), ones))
    # The middle of each seam must come to one place.
    linear, gaps, depths = scales * rotations, [], []
    for seam, (a, b) in zip(seams, ends, strict=True):
        middle = np.median(seam.points[0], axis=(0, 1))
        gaps.append([linear[b] @ moved(seam.similarity, middle) - linear[a] @ middle])
        depths.append(scales[b] * np.median(seam.depths))
    shifts = solved(ones, np.array(gaps), np.zeros((1, 3)), np.array(depths))
    return {
        index: pycolmap.Sim3d(scale.item(), pycolmap.Rotation3d(rotation), shift[0])
        for index, scale, rotation, shift in zip(group, scales, rotations, shifts, strict=True)
    }


def _robustly_solved(
    ends: Indices,
    support: Indices,
    links: Float64,
    differences: Float64,
    first: Float64,
    units: Float64,
) -> Float64:
    """The x, given x[0], for which each seam's x[a] - link @ x[b] is about its difference.

    Errors are counted in `units`, by Huber's loss, so a wrong seam pulls no harder than others.
    """
    size, rows = len(first), np.arange(len(ends) + 1)
    shape = size * len(ends), size * (ends.max() + 1)
    a, b = (
        sparse.bsr_array((blocks / units, columns, rows), shape)
        for blocks, columns in zip((np.eye(size), links), ends.T, strict=True)
    )
    matrix = (a - b).tocsc()
    known = (differences / units).reshape(shape[0], -1) - matrix[:, :size] @ first
    free, errors = matrix[:, size:], np.zeros(len(ends))
    for _ in range(_REWEIGHTINGS):
        weighted = free.T * np.repeat(support / np.maximum(errors, TOLERANCE), size)
        others = splu((weighted @ free).tocsc()).solve(weighted @ known)
        errors = np.linalg.norm((free @ others - known).reshape(len(ends), -1), axis=1)
        if errors.max() <= TOLERANCE:
            break
    return np.concatenate([first, others]).reshape(-1, *first.shape)
