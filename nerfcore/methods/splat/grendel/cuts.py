"""Sharing out a batch's pixels: the views' rows of tiles, end to end, cut at equal cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.rays import Indices
from nerfcore.kernels import layout

_MEMORY = 0.5  # the weight of a view's earlier costs, against timing noise
_SAMPLED_SPLATS = 2048
# The work of a band, in pixels of a splat's width: for each splat, and for each pixel of the image.
_SPLAT_WORK, _PIXEL_WORK = 8.0, 3.0


class Piece(NamedTuple):
    rank: int
    slot: int  # the view's place in the batch
    rows: range


def band_rows(camera: Camera) -> int:
    """A tile's height, or less in an image that would have too few to balance."""
    return min(16, 1 << max(0, camera.height.bit_length() - 6))


def band_count(camera: Camera) -> int:
    return -(-camera.height // band_rows(camera))


def bands_of(rows: range, camera: Camera) -> range:
    height = band_rows(camera)
    return range(rows.start // height, -(-rows.stop // height))


class Balancer:
    """Each view's measured cost for each band. All ranks must tell theirs the same things."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._costs: dict[int, Float64] = {}
        self._per_pixel = 1.0  # in the batch last measured, as a guess at new ones

    def cut(self, views: Sequence[int], cameras: Sequence[Camera]) -> list[Piece]:
        """In order of rank, and of slot. A rank may get nothing."""
        costs = [self._cost(*pair) for pair in zip(views, cameras, strict=True)]
        firsts = np.cumsum([0, *map(len, costs)])
        reached = np.concatenate([[0], np.concatenate(costs).cumsum()])
        targets = reached[-1] * np.arange(self._ranks + 1) / self._ranks
        edges = _nearest(reached, targets)
        edges[[0, -1]] = 0, firsts[-1]
        # A sliver of a view costs its halo, and more splats to send than it is worth.
        borders = firsts[_nearest(firsts, edges)]
        edges = np.where(abs(borders - edges) <= 1, borders, edges)
        cuts, pieces = np.union1d(edges, firsts), []
        ranks, slots = (np.searchsorted(own, cuts[:-1], "right") - 1 for own in (edges, firsts))
        tops, bottoms = cuts[:-1] - firsts[slots], cuts[1:] - firsts[slots]
        for rank, slot, top, bottom in np.column_stack([ranks, slots, tops, bottoms]).tolist():
            camera, height = cameras[slot], band_rows(cameras[slot])
            rows = range(top * height, min(bottom * height, camera.height))
            pieces.append(Piece(rank, slot, rows))
        return pieces

    def learn(self, views: Sequence[int], cameras: Sequence[Camera], seconds: Float64) -> None:
        """`seconds` has the bands of these views, end to end."""
        first = 0
        for view, camera in zip(views, cameras, strict=True):
            own, known = (
                seconds[first : (first := first + band_count(camera))],
                self._costs.get(view),
            )
            fits = known is not None and len(known) == len(own)
            self._costs[view] = _MEMORY * self._costs[view] + (1 - _MEMORY) * own if fits else own
        self._per_pixel = float(seconds.sum()) / sum(c.width * c.height for c in cameras)

    def _cost(self, view: int, camera: Camera) -> Float64:
        known = self._costs.get(view)
        if known is not None and len(known) == band_count(camera):
            return known
        return np.full(band_count(camera), self._per_pixel * camera.width * band_rows(camera))


def _nearest(ascending: NDArray[Any], values: NDArray[Any]) -> Indices:
    after = np.searchsorted(ascending, values).clip(1, len(ascending) - 1)
    return np.asarray(after - (values - ascending[after - 1] <= ascending[after] - values))


class SplatSample(NamedTuple):
    """Some of a piece's projected splats, on the host once a GPU has got that far."""

    projected: Tensor
    every: int

    @classmethod
    def of(cls, projected: Tensor) -> "SplatSample":
        every = len(projected) // _SAMPLED_SPLATS + 1
        return cls(projected[::every].to("cpu", non_blocking=True, copy=True), every)

    def band_shares(self, camera: Camera, rows: range) -> Float64:
        """How the piece's time is spread over its bands, going by the splats that cover each."""
        sample, height, count = self.projected.numpy(), band_rows(camera), band_count(camera)
        y, (radius_x, radius_y) = sample[:, layout.CENTER][:, 1], sample[:, layout.RADII].T
        work = self.every * (np.minimum(2 * radius_x, camera.width) + _SPLAT_WORK)
        begun, ended = (
            np.bincount((edge / height).clip(0, count).astype(np.intp), work, count + 1)
            for edge in (y - radius_y, y + radius_y + height)
        )
        bands = bands_of(rows, camera)
        loads = (begun - ended).cumsum()[bands.start : bands.stop] + 16 * _PIXEL_WORK * camera.width
        return np.asarray(loads / loads.sum())
