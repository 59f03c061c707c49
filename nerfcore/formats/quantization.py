"""Codebooks for numbers and palettes for vectors, fitted to a sample."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.float32]

_CODES = 256
_KNOTS = 1 << 16
_WIDEST_GAP = 0.5  # between neighbouring values. Wider ones earn no more codes
_ITERATIONS = 4
_BRANCHES = 256
_SAMPLES_A_BRANCH = 64
_VECTORS_AT_ONCE = 1 << 10  # so that their distances stay in the processor's cache


class Codebook:
    """256 ascending values, from the sample's least to its greatest."""

    def __init__(self, sample: Floats) -> None:
        values = np.sort(sample, axis=None)
        knots = np.unique(values[np.linspace(0, len(values) - 1, _KNOTS).round().astype(int)])
        if len(knots) > _CODES:
            # The squared error is least where the codes' density is the cube root of the values'.
            counts = np.diff(np.searchsorted(values, knots))
            gaps = np.diff(knots.astype(np.float64)).clip(max=_WIDEST_GAP)
            shares = np.concatenate([[0], np.cbrt(counts * gaps**2).cumsum()])
            knots = knots[np.searchsorted(shares, np.linspace(0, shares[-1], _CODES))]
        self.values: Floats = np.pad(knots, (0, _CODES - len(knots)), "edge")
        self._between = self.values[:-1] / 2 + self.values[1:] / 2

    def codes(self, values: Floats) -> NDArray[np.uint8]:
        return np.searchsorted(self._between, values).astype(np.uint8)


class Palette:
    """At most `size` centroids, by weighted k-means on two levels.

    A vector is compared with 256 branches, and then with its own branch's centroids alone. For
    65,536 centroids, that is a hundredth of the work of comparing it with all.
    """

    def __init__(self, sample: Floats, weights: Floats, size: int) -> None:
        branches = min(_BRANCHES, round(size**0.5))
        some = slice(None, None, max(1, len(sample) // (branches * _SAMPLES_A_BRANCH)))
        self._branches = _k_means(sample[some], weights[some], branches)
        members = _members(_nearest(sample, self._branches), len(self._branches))
        self._branches = self._branches[[bool(len(own)) for own in members]]
        members = [own for own in members if len(own)]
        # Each gets one, and the rest go where most of the weight is.
        totals = np.array([weights[own].sum(dtype=np.float64) for own in members])
        sizes = 1 + (totals / totals.sum() * (size - len(members))).astype(int)
        self._leaves = [
            _k_means(sample[own], weights[own], min(int(own_size), 4 * _BRANCHES))
            for own, own_size in zip(members, sizes, strict=True)
        ]
        self.centroids: Floats = np.concatenate(self._leaves)

    def labels(self, vectors: Floats) -> NDArray[np.intp]:
        labels, first = np.empty(len(vectors), np.intp), 0
        members = _members(_nearest(vectors, self._branches), len(self._branches))
        for own, centroids in zip(members, self._leaves, strict=True):
            labels[own] = first + _nearest(vectors[own], centroids)
            first += len(centroids)
        return labels


def weighted_means(
    vectors: NDArray[np.floating], weights: NDArray[np.floating], labels: NDArray[np.intp]
) -> NDArray[np.floating]:
    """The mean of the vectors (N, D) with each label. One that no vector has gets zeros."""
    totals, count = np.bincount(labels, weights), len(labels)
    shares = (weights / totals[labels]).astype(vectors.dtype)
    members = csr_array((shares, labels, np.arange(count + 1)), (count, len(totals)))
    return np.asarray(members.T @ vectors)


def _k_means(vectors: Floats, weights: Floats, size: int) -> Floats:
    """Lloyd's algorithm, from a draw in proportion to the weights. Empty clusters are dropped."""
    if len(vectors) <= size:
        return vectors
    clocks = np.random.default_rng(0).exponential(size=len(vectors)) / weights
    centroids = vectors[np.argpartition(clocks, size)[:size]]
    for _ in range(_ITERATIONS):
        labels = _nearest(vectors, centroids)
        means = weighted_means(vectors, weights, labels)
        centroids = np.asarray(means[np.bincount(labels) > 0], np.float32)
    return centroids


def _nearest(vectors: Floats, centroids: Floats) -> NDArray[np.intp]:
    labels, half_norms = np.empty(len(vectors), np.intp), np.square(centroids).sum(axis=1) / 2
    for start in range(0, len(vectors), _VECTORS_AT_ONCE):
        own = slice(start, start + _VECTORS_AT_ONCE)
        closeness = vectors[own] @ centroids.T
        closeness -= half_norms
        labels[own] = closeness.argmax(axis=1)
    return labels


def _members(labels: NDArray[np.intp], count: int) -> list[NDArray[np.intp]]:
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # a radix sort, for 16 bits
    return np.split(order, np.bincount(labels, minlength=count).cumsum()[:-1])
