"""Projecting a model that stays on disk, by way of a bounded cache of its blocks."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from nerfcore.formats.splat_index import SplatIndex
from nerfcore.formats.splat_source import SplatSource
from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.frustum import frustum_planes
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.splat.files import splats_from

BLOCK_SPLATS = 1 << 12
_BLOCKS_AT_ONCE = 64

# From parameters and the indices of some, if not all: those projected, with any further columns.
Projector = Callable[[Tensor, Tensor | None], Tensor]


class SplatBlocks:
    """Keeps the blocks that were used last, in at most `cache_bytes` of the device's memory."""

    def __init__(self, source: SplatSource, kernels: Kernels, cache_bytes: int) -> None:
        self._index = SplatIndex(source, BLOCK_SPLATS, by_size=True)
        self.degree = round(source.coefficients**0.5) - 1
        blocks, columns = self._index.blocks, layout.padded_columns(self.degree)
        self._boxes = np.array([(b.low, b.high) for b in blocks], float).reshape(-1, 2, 3)
        self._scales = np.array([block.largest_scale for block in blocks])
        slots = max(1, min(len(blocks), cache_bytes // (BLOCK_SPLATS * (4 * columns + 8))))
        self._parameters = torch.empty(slots * BLOCK_SPLATS, columns, device=kernels.device)
        self._in_file = torch.empty(slots * BLOCK_SPLATS, dtype=torch.long, device=kernels.device)
        self._slots: OrderedDict[int, int] = OrderedDict()  # by block, the least recent first
        self._free = list(range(slots))[::-1]
        self._at_once = min(slots, _BLOCKS_AT_ONCE)

    def project(self, camera: Camera, projector: Projector) -> Tensor:
        """The splats that touch the image, in the file's order, which decides equal depths."""
        projected = [projector(self._parameters, self._in_file[:0])]
        in_file = [self._in_file[:0]]
        for indices in self._cached(self.in_view(camera)):
            own = projector(self._parameters, indices)
            visible = own[:, layout.OPACITY] > 0
            projected.append(own[visible])
            in_file.append(self._in_file[indices[visible]])
        whole = torch.cat(projected)
        projected.clear()
        return whole[torch.cat(in_file).argsort()]

    def in_view(self, camera: Camera) -> list[int]:
        """The blocks with a corner on the inner side of each of the frustum's planes."""
        planes = frustum_planes([camera])[0]
        innermost = (self._boxes[:, :, None] * planes[:, :3]).max(axis=1).sum(axis=2)
        margins = innermost + self._scales[:, None] * planes[:, 3] + planes[:, 4]
        return [int(block) for block in np.flatnonzero((margins >= 0).all(axis=1))]

    def _cached(self, blocks: list[int]) -> Iterator[Tensor]:
        """The indices into the cache of some of these blocks at a time."""
        # Those at hand come first, or a view that overflows the cache would evict them unused.
        blocks = sorted(blocks, key=lambda block: block not in self._slots)
        for start in range(0, len(blocks), self._at_once):
            ranges = [self._load(block) for block in blocks[start : start + self._at_once]]
            indices = np.concatenate([np.arange(own.start, own.stop) for own in ranges])
            yield torch.from_numpy(indices).to(self._parameters.device)

    def _load(self, number: int) -> slice:
        block, is_cached = self._index.blocks[number], number in self._slots
        if not is_cached and not self._free:
            self._free.append(self._slots.popitem(last=False)[1])
        start = BLOCK_SPLATS * (self._slots[number] if is_cached else self._free[-1])
        own = slice(start, start + block.count)
        if not is_cached:
            in_file, arrays = self._index.read(block)
            self._parameters[own] = splats_from(arrays, torch.device("cpu")).parameters
            self._in_file[own] = torch.from_numpy(in_file.copy())
            self._slots[number] = self._free.pop()
        self._slots.move_to_end(number)
        return own
