"""Which splats each tile of an image blends, front first."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcore.errors import InputError
from nerfcore.kernels import layout
from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda.launcher import Launcher

TILE = integer("gpu::kTile")
MOST_PAIRS = 1 << 30  # in one strip, so that 32 bits index them with room to spare


class Strip(NamedTuple):
    """As in cuda_ext/kernels/strip.cuh."""

    width: int
    first_row: int
    end_row: int
    across: int
    down: int


@dataclass(frozen=True, eq=False)
class TileLists:
    strip: Strip
    starts: Tensor  # (tiles + 1,) int32
    splats: Tensor  # (pairs,) int32

    @property
    def tiles(self) -> int:
        return self.strip.across * self.strip.down


def bin_splats(launch: Launcher, projected: Tensor, width: int, rows: range) -> list[TileLists]:
    """The tiles' lists for these rows: in one strip, or in several if there are too many pairs."""
    return _lists_of(
        launch, projected, projected[:, layout.DEPTH].argsort(stable=True), width, rows
    )


def _lists_of(
    launch: Launcher, projected: Tensor, by_depth: Tensor, width: int, rows: range
) -> list[TileLists]:
    strip = Strip(width, rows.start, rows.stop, -(-width // TILE), -(-len(rows) // TILE))
    sizes = torch.empty_like(by_depth)
    launch("count_tiles", len(projected), projected, len(projected), by_depth, strip, sizes)
    ends = sizes.cumsum(0)
    pairs = int(ends[-1]) if len(projected) else 0  # the one place where a step waits for the GPU
    if pairs <= MOST_PAIRS:
        return [_listed(launch, projected, by_depth, strip, ends, pairs)]
    if strip.down == 1:
        raise InputError(
            "`max_gaussians`",
            f"{pairs:,} splat-tile pairs fall on one row of tiles, of at most {MOST_PAIRS:,}",
            "Lower it, or `max_size`",
        )
    half = strip.down // 2 * TILE
    halves = rows[:half], rows[half:]
    return [own for part in halves for own in _lists_of(launch, projected, by_depth, width, part)]


def _listed(
    launch: Launcher, projected: Tensor, by_depth: Tensor, strip: Strip, ends: Tensor, pairs: int
) -> TileLists:
    count = strip.across * strip.down
    narrow = count < torch.iinfo(torch.int16).max
    tiles = ends.new_empty(pairs, dtype=torch.int16 if narrow else torch.int32)
    splats = ends.new_empty(pairs, dtype=torch.int32)
    either = (tiles, None) if narrow else (None, tiles)
    launch(
        "list_pairs",
        len(projected),
        projected,
        len(projected),
        by_depth,
        strip,
        ends,
        *either,
        splats,
    )
    tiles, order = tiles.sort(stable=True)
    numbers = torch.arange(count + 1, dtype=tiles.dtype, device=tiles.device)
    starts = torch.searchsorted(tiles, numbers, out_int32=True)
    return TileLists(strip, starts, splats.index_select(0, order))
