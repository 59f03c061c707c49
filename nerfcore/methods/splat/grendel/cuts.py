"""Sharing out a batch's pixels: the views' rows of tiles, end to end, cut at equal cost."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels import layout

_MEMORY = 0.5  # the weight of a view's earlier costs, against timing noise
_SAMPLED_SPLATS = 4096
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


def bands_of(rows: range, camera: Camera) -> slice:
    return slice(rows.start // band_rows(camera), -(-rows.stop // band_rows(camera)))


class Balancer:
    """Each view's measured cost for each band. All ranks must tell theirs the same things."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._costs: dict[int, Float64] = {}
        self._per_pixel = 1.0  # in the view last measured, as a guess at new ones

    def cut(self, views: Sequence[int], cameras: Sequence[Camera]) -> list[Piece]:
        """In order of rank, and of slot. A rank may get nothing."""
        costs = [self._cost(*pair) for pair in zip(views, cameras, strict=True)]
        firsts = np.cumsum([0, *map(len, costs)])
        reached = np.concatenate([[0], np.concatenate(costs).cumsum()])
        targets = reached[-1] * np.arange(self._ranks + 1) / self._ranks
        edges = abs(reached - targets[:, None]).argmin(axis=1)
        edges[-1] = firsts[-1]
        # A sliver of a view costs its halo, and more splats to send than it is worth.
        nearest = firsts[abs(firsts - edges[:, None]).argmin(axis=1)]
        edges = np.where(abs(nearest - edges) <= 1, nearest, edges)
        pieces = []
        for rank, (start, stop) in enumerate(pairwise(edges.tolist())):
            for slot, (first, camera) in enumerate(zip(firsts.tolist(), cameras, strict=False)):
                top, bottom = ((edge - first) * band_rows(camera) for edge in (start, stop))
                if rows := range(max(top, 0), min(bottom, camera.height)):
                    pieces.append(Piece(rank, slot, rows))
        return pieces

    def learn(self, view: int, camera: Camera, seconds: Float64) -> None:
        known = self._costs.get(view)
        fits = known is not None and len(known) == len(seconds)
        self._costs[view] = (
            _MEMORY * self._costs[view] + (1 - _MEMORY) * seconds if fits else seconds
        )
        self._per_pixel = float(seconds.sum()) / (camera.width * camera.height)

    def _cost(self, view: int, camera: Camera) -> Float64:
        known = self._costs.get(view)
        if known is not None and len(known) == band_count(camera):
            return known
        return np.full(band_count(camera), self._per_pixel * camera.width * band_rows(camera))


def band_shares(projected: Tensor, camera: Camera, rows: range) -> Tensor:
    """How a piece's time is spread over its bands, going by the splats that cover each."""
    every = len(projected) // _SAMPLED_SPLATS + 1
    sample, height, count = projected[::every], band_rows(camera), band_count(camera)
    y, (radius_x, radius_y) = sample[:, layout.CENTER][:, 1], sample[:, layout.RADII].unbind(1)
    work = every * ((2 * radius_x).clamp(max=camera.width) + _SPLAT_WORK)
    edges = torch.stack([y - radius_y, y + radius_y + height]).div_(height).clamp_(0, count).long()
    changes = work.new_zeros(count + 1).index_add_(0, edges[0], work).index_add_(0, edges[1], -work)
    loads = changes.cumsum(0)[bands_of(rows, camera)].clamp(min=0) + 16 * _PIXEL_WORK * camera.width
    return loads / loads.sum()
