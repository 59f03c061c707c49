"""Exercises, as in examples.py, for what only a GPU draws. Their oracle is the reference."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from nerfcore.kernels.cuda.draws import draws_of
from nerfcore.kernels.draws import (
    CAMERA_COLUMNS,
    RAY_KEYS,
    Cells,
    RayPool,
    random_keys,
    valid_counts,
)
from nerfcore.kernels.examples import Results
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.reference_draws import ReferenceDraws


def ray_drawing(kernels: Kernels) -> Results:
    draws, random, results = draws_of(kernels) or ReferenceDraws(), np.random.default_rng(0), {}
    tensor = partial(torch.tensor, device=draws.device)
    for channels, stride in ((4, 1), (5, 4)):
        pixels = random.integers(256, size=(5, 16 // stride, 37, channels), dtype=np.uint8)
        valid_share = np.array([0, 1, 0.02, 0, 0.6])[:, None, None]
        pixels[..., -1] = random.random(pixels.shape[:3]) < valid_share
        counts = valid_counts(pixels)
        bands = np.column_stack([[0, 2, 1, 1, 0], [0, 16, 0, 16, 16], np.arange(5), counts])
        cameras = random.random((3, CAMERA_COLUMNS), np.float32) - 0.5
        cameras[:, -2:] = 37, 32
        pool = RayPool(
            tensor(pixels),
            tensor(bands.astype(np.int32)),
            tensor(counts[:, -1].cumsum(dtype=np.int64)),
            stride,
            tensor(cameras),
            tensor(random.random((3, 9, 9, 2), np.float32)) if channels == 4 else None,
        )
        table = draws.rays(pool, random_keys(random, RAY_KEYS), range(1, 900, 3))
        results[f"rays, {channels} channels"] = table
    return results


def grid_refresh(kernels: Kernels) -> Results:
    draws, random, results = draws_of(kernels) or ReferenceDraws(), np.random.default_rng(0), {}
    tensor = partial(torch.tensor, device=draws.device)
    values = tensor(random.random((3, 15, 15, 15), np.float32))
    grid = Cells(0.02 * values - 0.004, values > 0.5, values.new_zeros(()), (-1, 0, 2, 1, 3, 2.5))
    for name, highest in (("some cells", 1.0), ("all cells", 0.005)):
        key, *keys = random_keys(random, 4)
        chosen = draws.choose_cells(grid, key if name == "some cells" else None)
        points = values.new_zeros(values.numel(), 3)
        points[chosen] = draws.points_in_cells(grid, chosen, keys)
        densities = draws.uniform(key, range(5, 5 + 2 * len(chosen), 2))
        draws.fade_cells(grid, chosen, densities, 0.004, 0.9)
        draws.threshold_cells(grid, 0.99, highest)
        cells = grid.thickness.flatten(), grid.occupied.flatten().float(), points
        results[name] = torch.column_stack(cells)
        results[f"mean, {name}"] = grid.mean_thickness.view(1, 1).clone()
    return results


DRAW_EXAMPLES: list[Callable[[Kernels], Results]] = [ray_drawing, grid_refresh]
