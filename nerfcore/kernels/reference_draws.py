"""A GPU's draws, number for number, in plain torch on the CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from nerfcore.kernels.draws import BAND_COLUMNS, Cells, RayPool


def _scramble(x: NDArray[np.uint32]) -> NDArray[np.uint32]:
    x = (x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return x ^ (x >> np.uint32(16))


def _bits(key: int, counters: range | Tensor) -> NDArray[np.uint64]:
    mixed = _scramble(np.asarray(counters).astype(np.uint32))
    return _scramble(mixed ^ np.uint32(key)).astype(np.uint64)


class ReferenceDraws:
    device = torch.device("cpu")

    def rays(self, pool: RayPool, keys: Sequence[int], share: range) -> Tensor:
        """It lists the valid pixels, and so reads none of the pool's counts."""
        valid = pool.pixels[..., -1].nonzero()
        bits = _bits(keys[0], share) << np.uint64(32) | _bits(keys[1], share)
        numbers = (bits % np.uint64(len(valid))).astype(np.int64)
        slots, rows, x = valid[torch.from_numpy(numbers)].T
        views, tops, phases = pool.bands[slots, :BAND_COLUMNS].long().T
        y = tops + pool.stride * rows + (phases + 5 * x) % pool.stride
        cameras = pool.cameras[views].split_with_sizes([3, 3, 1, 3, 3, 2], 1)
        origins, corners, times, per_column, per_row, sizes = cameras
        directions = normalize(corners + (per_column * x[:, None] + per_row * y[:, None]))
        noise = torch.stack([self.uniform(key, share) for key in keys[2:]], 1)
        pixels = pool.pixels[slots, rows, x] / 255
        alpha = pixels[:, 3:4] if pixels.shape[1] == 5 else torch.ones(1)
        colors = pixels[:, :3] * alpha + noise[:, :3] * (1 - alpha)
        columns = [origins, directions, times, colors, noise]
        if pool.log_ranges is not None:
            places = (torch.stack([x, y], 1).double() + 0.5) * pool.log_ranges.shape[1] / sizes
            across, down = places.long().T
            columns.append(pool.log_ranges[views, down, across])
        return torch.cat(columns, 1)

    def uniform(self, key: int, counters: range | Tensor) -> Tensor:
        return torch.from_numpy((_bits(key, counters) >> np.uint64(9)).astype(np.float32)) / 2**23

    def choose_cells(self, grid: Cells, key: int | None) -> Tensor:
        chosen = grid.thickness.flatten() >= 0
        if key is not None:
            occupied, draws = (
                grid.occupied.flatten() & chosen,
                self.uniform(key, range(len(chosen))),
            )
            odds = chosen.sum() / 4 / occupied.sum().clamp(min=1)
            chosen &= (draws >= 0.75) | (occupied & (draws < odds))
        return chosen.nonzero()[:, 0]

    def points_in_cells(self, grid: Cells, chosen: Tensor, keys: Sequence[int]) -> Tensor:
        levels, z, y, x = torch.unravel_index(chosen, grid.thickness.shape)
        within = torch.stack([self.uniform(key, chosen) for key in keys], 1)
        offsets = (torch.stack([x, y, z], 1) + within) / grid.thickness.shape[1] - 0.5
        low, high = within.new_tensor(grid.box).view(2, 3)
        return torch.addcmul((low + high) / 2, offsets * levels[:, None].exp2(), high - low)

    def fade_cells(
        self, grid: Cells, chosen: Tensor, densities: Tensor, step: float, decay: float
    ) -> None:
        thickness, levels = grid.thickness.view(-1), chosen // grid.thickness[0].numel()
        thickness[chosen] = torch.fmax(decay * thickness[chosen], densities * step * levels.exp2())

    def threshold_cells(self, grid: Cells, share_of_mean: float, highest: float) -> None:
        allowed = grid.thickness[grid.thickness >= 0]
        grid.mean_thickness.copy_(allowed.sum() / max(len(allowed), 1))
        threshold = (share_of_mean * grid.mean_thickness).clamp(max=highest)
        torch.gt(grid.thickness, threshold, out=grid.occupied)
