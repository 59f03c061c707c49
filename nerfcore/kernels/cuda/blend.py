"""The blend, forward and backward, with each way of accumulating its gradients."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcore.kernels.cuda.accumulation import Accumulation
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.tiles import TILE, TileLists
from nerfcore.kernels.interface import Color


@dataclass(frozen=True, eq=False)
class Binned:
    """A view's splats, ready to be blended."""

    screen: Tensor
    lists: list[TileLists]
    background: Color

    def rows_of(self, image: Tensor) -> Iterator[Tensor]:
        """The part that each list covers."""
        top = self.lists[0].strip.first_row
        return (image[own.strip.first_row - top : own.strip.end_row - top] for own in self.lists)


@dataclass(frozen=True, eq=False)
class Blended:
    binned: Binned
    accumulation: Accumulation
    image: Tensor
    buckets: list[tuple[Tensor, Tensor]]  # each list's snapshots and their tiles, if bucketed


def blend(launch: Launcher, binned: Binned, accumulation: Accumulation) -> Blended:
    screen, first, last = binned.screen, binned.lists[0].strip, binned.lists[-1].strip
    image = screen.new_empty(last.end_row - first.first_row, first.width, 3)
    buckets: list[tuple[Tensor, Tensor]] = []
    for own, rows in zip(binned.lists, binned.rows_of(image), strict=True):
        if accumulation.variant == "bucketed":
            count = len(own.splats) // WARP + own.tiles
            buckets.append((screen.new_empty(count, TILE**2, 4), own.starts.new_full((count,), -1)))
        tiled = screen, own.starts, own.splats, own.strip
        saved = buckets[-1] if buckets else (None, None)
        launch("blend", own.tiles * TILE**2, *tiled, binned.background, rows, *saved)
    return Blended(binned, accumulation, image, buckets)


def blend_backward(launch: Launcher, blended: Blended, d_image: Tensor) -> Tensor:
    binned, screen = blended.binned, blended.binned.screen
    kernel, sums = f"blend_backward_{blended.accumulation.variant}", torch.zeros_like(screen)
    parts = zip(binned.lists, binned.rows_of(blended.image), binned.rows_of(d_image), strict=True)
    for number, (own, rows, d_rows) in enumerate(parts):
        common = screen, own.starts, own.splats, own.strip, rows, d_rows
        if blended.buckets:
            snapshots, tiles = blended.buckets[number]
            count = len(tiles)
            launch(kernel, count * WARP, *common, snapshots, tiles, count, sums)
        else:
            launch(kernel, own.tiles * TILE**2, *common, blended.accumulation.threshold, sums)
    launch("finish_blend_gradients", len(screen), screen, len(screen), sums)
    return sums
