"""Which splats each tile of an image blends, front first."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcore.errors import InputError
from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda.launcher import Launcher

TILE = integer("gpu::kTile")
MOST_PAIRS = 1 << 30  # in one strip, so that 32 bits index them with room to spare
_THREADS_FOR_HUGE = 1 << 17  # enough to fill a GPU, where there are few splats but large ones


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
    spans: Tensor  # (tiles + 1, 2) int32: where each tile's list begins and ends in `splats`
    splats: Tensor  # int32. Pairs are counted generously, so there are a few gaps between the lists

    @property
    def tiles(self) -> int:
        return self.strip.across * self.strip.down


def bin_splats(launch: Launcher, projected: Tensor, width: int, rows: range) -> list[TileLists]:
    """The tiles' lists for these rows: in one strip, or in several if there are too many pairs."""
    strip = Strip(width, rows.start, rows.stop, -(-width // TILE), -(-len(rows) // TILE))
    count, tiles = projected.shape[0], strip.across * strip.down
    spans = projected.new_zeros(tiles + 1, 2, dtype=torch.int32)
    huge, total = spans.new_empty(count), spans.new_empty((), dtype=torch.int64)
    launch("count_pairs", count, projected, count, strip, spans, huge)
    launch("place_lists", 1, spans, tiles, total)
    pairs = int(total)  # the one place where a step waits for the GPU
    if pairs <= MOST_PAIRS:
        splats, keys = spans.new_empty(pairs), total.new_empty(2 * pairs)
        threads = max(count, min(pairs, _THREADS_FOR_HUGE))
        launch("list_pairs", threads, projected, count, strip, huge, spans, keys)
        launch("sort_lists", tiles * TILE**2, spans, keys, pairs, splats)
        return [TileLists(strip, spans, splats)]
    if strip.down == 1:
        raise InputError(
            "`max_gaussians`",
            f"{pairs:,} splat-tile pairs fall on one row of tiles, of at most {MOST_PAIRS:,}",
            "Lower it, or `max_size`",
        )
    half = strip.down // 2 * TILE
    halves = rows[:half], rows[half:]
    return [own for part in halves for own in bin_splats(launch, projected, width, part)]
