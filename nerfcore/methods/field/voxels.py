"""A sparse grid of density and harmonics, with no network (after Fridovich-Keil et al., 2022)."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.fields import VOXEL_COLUMNS
from nerfcore.methods.field.base import Field, Group, density_from
from nerfcore.methods.field.layers import VoxelLookup

# A missing voxel reads as zero, which this shift makes as good as empty.
_EMPTY_LOG_DENSITY = -8.0
_STARTING_LOG_DENSITY = -1.0
_KEPT_THICKNESS = 0.02  # density times a voxel's width
# As multiples of the run's rate: density, base colour, and the higher harmonics with the padding.
_RATES = (1.0, *[1.0] * 3, *[0.1] * (VOXEL_COLUMNS - 4))


class VoxelField(Field):
    side: Tensor
    cells: Tensor  # (rows,) int32, rising: the place of each row in the flattened (z, y, x) cube
    links: Tensor

    def __init__(self, resolution: int, halvings: int) -> None:
        """It starts dense, at `resolution` halved so often."""
        super().__init__()
        self._resolution, side = resolution, resolution >> halvings
        self.register_buffer("side", None)
        self.register_buffer("cells", None)
        self.register_buffer("links", None, persistent=False)
        table = torch.zeros(side**3, VOXEL_COLUMNS)
        table[:, 0] = _STARTING_LOG_DENSITY - _EMPTY_LOG_DENSITY
        self._hold(side, torch.arange(side**3), table)

    def _hold(self, side: int, cells: Tensor, table: Tensor) -> None:
        self.side, self.cells, self.table = cells.new_tensor(side), cells.int(), nn.Parameter(table)
        self.links = self.cells.new_full((side, side, side), -1)
        self.links.view(-1)[cells] = torch.arange(len(cells), device=cells.device).int()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        side, cells, table = (state[prefix + name] for name in ("side", "cells", "table"))
        self._hold(int(side), cells.long().to(self.cells.device), table.to(self.table).clone())
        super()._load_from_state_dict(state, prefix, *rest)

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        """Without a gradient."""
        values = kernels_for(points).voxel_lookup(points, None, self.links, self.table)
        return density_from(values[0] + _EMPTY_LOG_DENSITY)

    def encode_directions(self, directions: Tensor) -> Tensor:
        return directions

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        values = VoxelLookup.apply(points, views, self.links, self.table)
        return values[1:].sigmoid(), density_from(values[0] + _EMPTY_LOG_DENSITY)

    def groups(self) -> list[Group]:
        return [Group([self.table], _RATES, sparse=True)]

    @torch.no_grad()
    def coarsen(self, halvings: int) -> bool:
        before = len(self.links)
        while len(self.links) < self._resolution >> halvings:
            self._subdivide(self._worth_keeping())
        return len(self.links) != before

    def _worth_keeping(self) -> Tensor:
        """(z, y, x): the voxels that are dense, and their neighbours, which shape their edges."""
        thickness = density_from(self.table[:, 0] + _EMPTY_LOG_DENSITY) * (2 / len(self.links))
        kept = torch.zeros_like(self.links, dtype=torch.bool)
        # The highest, if none has got there yet: a short run must not lose everything.
        threshold = (thickness.max() / 10).clamp(max=_KEPT_THICKNESS)
        kept.view(-1)[self.cells.long()] = thickness >= threshold
        for axis in range(3):
            grown, along = kept.clone().movedim(axis, 0), kept.movedim(axis, 0)
            grown[1:] |= along[:-1]
            grown[:-1] |= along[1:]
            kept = grown.movedim(0, axis)
        return kept & (self.links >= 0)

    def _subdivide(self, kept: Tensor) -> None:
        """Replace each kept voxel by eight that interpolate the grid at their centres."""
        side = len(self.links)
        for axis in range(3):
            kept = kept.repeat_interleave(2, axis)
        children = kept.nonzero()
        parents = children // 2
        others = (parents + 2 * (children % 2) - 1).clamp(0, side - 1)
        table = self.table.new_zeros(len(children), VOXEL_COLUMNS)
        for corner in product((False, True), repeat=3):
            z, y, x = torch.where(children.new_tensor(corner).bool(), others, parents).unbind(1)
            rows = self.links[z, y, x]
            weight = 0.25 ** sum(corner) * 0.75 ** (3 - sum(corner)) * (rows >= 0)
            table.addcmul_(self.table.index_select(0, rows.clamp(min=0)), weight[:, None])
        self._hold(2 * side, kept.flatten().nonzero()[:, 0], table)
