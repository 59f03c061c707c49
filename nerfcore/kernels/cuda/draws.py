"""Launching the CUDA kernels that draw rays and refresh an occupancy grid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.shapes import require
from nerfcore.kernels.draws import BAND_COLUMNS, CAMERA_COLUMNS, RUN, Cells, Draws, RayPool
from nerfcore.kernels.interface import Kernels

_CELL_SUMS = 3
_CELLS_PER_WARP, _MOST_WARPS = 256, 4096  # that sum a grid


def draws_of(kernels: Kernels) -> Draws | None:
    """None for a back end that leaves its draws to numpy."""
    return CudaDraws(kernels.launch) if isinstance(kernels, CudaKernels) else None


class CudaDraws:
    def __init__(self, launch: Launcher) -> None:
        self._launch, self.device = launch, launch.device

    def rays(self, pool: RayPool, keys: Sequence[int], share: range) -> Tensor:
        slots, rows, width, channels = pool.pixels.shape
        runs, views = -(-rows * width // RUN), len(pool.cameras)
        side = 0 if pool.log_ranges is None else pool.log_ranges.shape[1]
        arrays = (
            require(pool.pixels, max(slots, 1), rows, width, 5 if channels == 5 else 4),
            require(pool.bands, slots, BAND_COLUMNS + runs),
            require(pool.ends, slots),
            require(pool.cameras, views, CAMERA_COLUMNS),
            require(pool.log_ranges, views, side, side, 2),
        )
        shape = slots, rows, width, channels, pool.stride, RUN, runs, side
        table = pool.cameras.new_empty(len(share), pool.columns)
        counters = share.start, share.step, len(share)
        self._launch("draw_rays", len(share), *arrays, shape, keys, *counters, pool.columns, table)
        return table

    def uniform(self, key: int, counters: range) -> Tensor:
        count = len(counters)
        values = torch.empty(count, dtype=torch.float32, device=self.device)
        self._launch("draw_uniform", count, key, counters.start, counters.step, count, values)
        return values

    def choose_cells(self, grid: Cells, key: int | None) -> Tensor:
        count, totals = grid.thickness.numel(), None if key is None else self._totals(grid)
        chosen = grid.thickness.new_empty(count, dtype=torch.uint8)
        given = grid.thickness, _occupied(grid), count, totals, key or 0
        self._launch("choose_cells", count, *given, chosen)
        return chosen.nonzero()[:, 0]

    def points_in_cells(self, grid: Cells, chosen: Tensor, keys: Sequence[int]) -> Tensor:
        count, bounds = len(chosen), list(zip(grid.box[:3], grid.box[3:], strict=True))
        center, size = [(a + b) / 2 for a, b in bounds], [b - a for a, b in bounds]
        space, points = (
            (*center, *size, grid.thickness.shape[1]),
            grid.thickness.new_empty(count, 3),
        )
        self._launch("points_in_cells", count, chosen, count, space, keys, points)
        return points

    def fade_cells(
        self, grid: Cells, chosen: Tensor, densities: Tensor, step: float, decay: float
    ) -> None:
        count, side = len(chosen), grid.thickness.shape[1]
        given = chosen, require(densities, count).contiguous(), count, side, step, decay
        self._launch("fade_cells", count, *given, grid.thickness)

    def threshold_cells(self, grid: Cells, share_of_mean: float, highest: float) -> None:
        count = grid.thickness.numel()
        given = grid.thickness, count, self._totals(grid), share_of_mean, highest
        self._launch(
            "threshold_cells", count, *given, _occupied(grid), require(grid.mean_thickness)
        )

    def _totals(self, grid: Cells) -> Tensor:
        count = grid.thickness.numel()
        warps = min(-(-count // _CELLS_PER_WARP), _MOST_WARPS)
        parts, totals = (grid.thickness.new_empty(rows, _CELL_SUMS) for rows in (warps, 1))
        given = grid.thickness, _occupied(grid), count, warps
        self._launch("sum_cells", warps * WARP, *given, parts)
        self._launch("sum_cell_parts", WARP, parts, warps, totals)
        return totals


def _occupied(grid: Cells) -> Tensor:
    require(grid.occupied, *grid.thickness.shape)
    return grid.occupied.view(torch.uint8)
