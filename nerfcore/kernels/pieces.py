"""What the native back ends share of `project_pieces`: the layouts of cuda_ext/math/pieces.h."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels.constants import integer
from nerfcore.kernels.frustum import frustum_planes
from nerfcore.kernels.interface import BatchTally, packed_camera

_MASK_BITS = integer("kMaskBits")


class PieceMasks(NamedTuple):
    table: Tensor  # the views, and then the pieces' rows
    views: int
    masks: Tensor  # (pieces, words) int32: a bit for each splat
    ends: Tensor  # (pieces, words) int64: each word's number of bits, until `sum_up`

    @classmethod
    def blank(
        cls,
        splats: Tensor,
        cameras: Sequence[Camera],
        pieces: Sequence[tuple[int, range]],
        antialiased: bool,
    ) -> "PieceMasks":
        slots = [slot for slot, _ in pieces]
        if not slots or slots != sorted(slots) or slots[0] < 0 or slots[-1] >= len(cameras):
            raise ValueError("the pieces must be of these views, and in their order")
        firsts = np.searchsorted(slots, np.arange(len(cameras) + 1))
        packed = [packed_camera(camera, antialiased) for camera in cameras]
        planes = frustum_planes(cameras).reshape(len(cameras), -1)
        views = np.column_stack([packed, planes, firsts[:-1], firsts[1:]])
        rows = [edge for _, own in pieces for edge in (own.start, own.stop)]
        table = torch.from_numpy(np.concatenate([views.ravel(), rows], dtype=np.float32))
        table = (table.pin_memory() if splats.is_cuda else table).to(splats, non_blocking=True)
        shape = len(pieces), -(-len(splats) // _MASK_BITS)
        masks, ends = (splats.new_empty(shape, dtype=kind) for kind in (torch.int32, torch.int64))
        return cls(table, len(cameras), masks, ends)

    def sum_up(self) -> list[int]:
        """Once the masks are marked: the splats of each piece. This waits for a GPU."""
        if not self.ends.numel():
            return [0] * len(self.ends)
        self.ends.view(-1).cumsum_(0)
        return list(np.diff(self.ends[:, -1].tolist(), prepend=0).tolist())

    def indices(self, counts: Sequence[int]) -> list[Tensor]:
        """Of each piece's splats, whose numbers `sum_up` gave."""
        bits = torch.arange(_MASK_BITS, dtype=torch.int32, device=self.masks.device)
        return [
            (words[:, None] >> bits & 1).ravel().nonzero_static(size=count)[:, 0]
            for words, count in zip(self.masks, counts, strict=True)
        ]

    def fit(self, splats: Tensor) -> bool:
        return self.masks.shape[1] == -(-len(splats) // _MASK_BITS)


def tally_arguments(wanted: BatchTally) -> tuple[Any, ...]:
    sums = wanted.tally.gradient, wanted.tally.views, wanted.tally.weight
    return *sums, wanted.columns.start, wanted.gradient_factor, wanted.weight_factor
