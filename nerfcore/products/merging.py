"""Coarser versions of a set of splats, by merging neighbours and matching their moments.

A splat's mass is its opacity times its largest cross-section. A merged splat has the mass of its
members, and their mean, covariance and harmonics, weighted by mass (Kerbl et al., 2024).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from nerfcore.formats.quantization import weighted_means
from nerfcore.formats.splat_arrays import MAX_LOGIT, SH_C0, SplatArrays, decoded_splats
from nerfcore.geometry.camera import Float64

Indices = NDArray[np.intp]

_NEIGHBOURS = 3
_ROUNDS = 2  # of pairing, at least, for each halving. So some splats merge twice, and others not
_SAME_COLOR = 0.03  # what merging costs without any squared difference in colour
_THINNEST = 1e-6  # of a merged splat's axes, as a share of its longest


def coarser_levels(splats: SplatArrays) -> Iterator[SplatArrays]:
    """Each with half as many splats as the one before, rounded up, without end."""
    moments, harmonics = _Moments.of(splats), splats.harmonics.reshape(len(splats.means), -1)
    while True:
        masses = moments.masses
        moments, labels = _halved(moments)
        harmonics = np.asarray(weighted_means(harmonics, masses, labels), np.float32)
        yield moments.splats(harmonics.reshape(len(harmonics), -1, 3))


@dataclass(frozen=True)
class _Moments:
    masses: Float64
    means: Float64  # (N, 3)
    covariances: Float64  # (N, 9)
    colors: Float64  # (N, 3), of degree 0

    @classmethod
    def of(cls, splats: SplatArrays) -> "_Moments":
        axes = splats.axes()
        opacities = expit(splats.opacity_logits.clip(min=-MAX_LOGIT), dtype=np.float64)
        return cls(
            opacities * _cross_sections(splats.scales()),
            splats.means.astype(np.float64),
            (axes @ axes.transpose(0, 2, 1)).reshape(-1, 9),
            SH_C0 * splats.harmonics[:, 0].astype(np.float64),
        )

    @property
    def variances(self) -> Float64:
        """Summed over the axes."""
        return np.asarray(self.covariances[:, 0] + self.covariances[:, 4] + self.covariances[:, 8])

    def costs(self, a: Indices, b: Indices) -> Float64:
        """Roughly the squared error in an image if each pair were merged."""
        variances = self.variances
        of_a, of_b = variances[a], variances[b]
        apart = _squared_distances(self.means, a, b)
        apart += _squared_distances(self.covariances, a, b) / (of_a + of_b)
        moved = 1 / (1 / self.masses[a] + 1 / self.masses[b])
        contrast = _SAME_COLOR + _squared_distances(self.colors, a, b)
        return np.asarray(moved**2 / np.minimum(of_a, of_b) * apart / (of_a + of_b) * contrast)

    def merged(self, a: Indices, b: Indices) -> tuple["_Moments", Indices]:
        """With each of `b` merged into its `a`, and the new index of every splat."""
        kept = np.ones(len(self.masses), bool)
        kept[b] = False
        labels = kept.cumsum() - 1
        labels[b] = into = labels[a]
        new = _Moments(*(values.compress(kept, axis=0) for values in vars(self).values()))
        new.masses[into] += self.masses[b]
        of_a, of_b = ((self.masses[own] / new.masses[into])[:, None] for own in (a, b))
        for name in ("means", "covariances", "colors"):
            values = getattr(self, name)
            getattr(new, name)[into] = of_a * values.take(a, 0) + of_b * values.take(b, 0)
        offsets = self.means.take(a, 0) - self.means.take(b, 0)
        spread = (offsets[:, :, None] * offsets[:, None]).reshape(-1, 9)
        new.covariances[into] += of_a * of_b * spread
        return new, labels

    def splats(self, harmonics: NDArray[np.float32]) -> SplatArrays:
        variances, axes = np.linalg.eigh(self.covariances.reshape(-1, 3, 3))
        axes[:, :, 0] = np.cross(axes[:, :, 1], axes[:, :, 2])  # right-handed
        scales = np.sqrt(np.maximum(variances, _THINNEST**2 * variances[:, 2:]))
        opacities = self.masses / _cross_sections(scales)
        # An opacity D above 1 cannot be stored. Clamped at 1, such a splat would cover 1 + ln D
        # times the area of a plain opaque one, so it is widened to that.
        log_scales = np.log(scales) + np.log1p(np.log(opacities.clip(min=1)))[:, None] / 2
        rotations = Rotation.from_matrix(axes).as_quat(scalar_first=True)
        logits = logit(opacities.clip(max=1))
        return decoded_splats(self.means, log_scales, rotations, logits, harmonics)


def _halved(moments: _Moments) -> tuple[_Moments, Indices]:
    """Merge the cheapest pairs of neighbours. Returns the new index of every splat too."""
    count = len(moments.masses)
    labels, target = np.arange(count), -(-count // 2)
    if count == target:
        return moments, labels
    a, b = _neighbours(moments)
    while (excess := len(moments.masses) - target) > 0:
        a, b = _distinct(a, b, count)
        most = min(excess, -(-(count - target) // _ROUNDS))
        cheapest = np.argsort(moments.costs(a, b))[: 3 * most]
        pairs = cheapest[_matching(a[cheapest], b[cheapest], count)[:most]]
        moments, new = moments.merged(a[pairs], b[pairs])
        a, b, labels = new[a], new[b], new[labels]
    return moments, labels


def _neighbours(moments: _Moments) -> tuple[Indices, Indices]:
    """Pairs, in which every splat has a part, so that they are enough to halve the splats."""
    count = len(moments.masses)
    # Shaken a little, or splats at one place would all have the same few neighbours.
    shake = 1e-3 * np.sqrt(moments.variances)[:, None] + 1e-12 * abs(moments.means)
    places = moments.means + shake * (np.random.default_rng(0).random((count, 3)) - 0.5)
    tree = KDTree(places, balanced_tree=False)
    nearest = tree.query(places, min(_NEIGHBOURS + 1, count))[1][:, 1:]
    return np.arange(count).repeat(nearest.shape[1]), nearest.ravel()


def _distinct(a: Indices, b: Indices, count: int) -> tuple[Indices, Indices]:
    """Each pair once, and none of a splat with itself."""
    keys = np.sort((np.minimum(a, b) * count + np.maximum(a, b))[a != b])
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)


def _matching(a: Indices, b: Indices, count: int) -> Indices:
    """Ascending indices of pairs that share no splat. Earlier pairs go first, nearly greedily."""
    left, found, is_taken = np.arange(len(a)), [], np.zeros(count, bool)
    for _ in range(3):
        first, ends = np.full(count, len(a)), (a[left], b[left])
        for end in ends:
            np.minimum.at(first, end, left)
        found.append(left[(first[ends[0]] == left) & (first[ends[1]] == left)])
        is_taken[a[found[-1]]] = is_taken[b[found[-1]]] = True
        left = left[~(is_taken[ends[0]] | is_taken[ends[1]])]
    return np.sort(np.concatenate(found))


def _cross_sections(scales: Float64) -> Float64:
    x, y, z = scales.T
    return np.asarray(np.maximum(x * y, np.maximum(x, y) * z))


def _squared_distances(values: Float64, a: Indices, b: Indices) -> Float64:
    differences = values.take(a, axis=0) - values.take(b, axis=0)
    return np.asarray(np.einsum("ij,ij->i", differences, differences))
