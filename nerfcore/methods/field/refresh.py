"""Refreshing a field's occupancy grid during training."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.cuda.draws import draws_of
from nerfcore.kernels.draws import random_keys
from nerfcore.methods.field.hashgrid import HashGridField
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.settings import MlpKeys
from nerfcore.methods.field.voxels import VoxelField
from nerfcore.schedule import Draw, generator

_PUBLISHED_STEPS = 20_000  # the length of the run for which the schedules' constants are given
_GPU_FLOATS_AT_ONCE = 1 << 28


def refresh_grid(
    model: FieldModel, step: int, own: slice, all_reduce_sum: Callable[[Tensor], Tensor]
) -> None:
    """Each replica finds the densities of its `own` share of the points."""
    run = model.run
    random = generator(run.seed, Draw.GRID, step)

    def density(points: Tensor) -> Tensor:
        times = _times(points, own, random)
        found = model.field.density(model.to_unit_cube(points[own]), times)
        if own == slice(None):
            return found
        everyones = points.new_zeros(len(points))
        everyones[own] = found
        return all_reduce_sum(everyones)

    model.grid.gpu_points_at_once = _GPU_FLOATS_AT_ONCE // _floats_per_point(model)
    model.grid.update(
        density,
        model.step_size,
        seed=int(random.integers(2**63)),
        everywhere=step < max(1, min(256, run.steps // 20)),
        # A short run cannot wait as long for what has gone to fade.
        decay=max(0.8, 0.95 ** max(1, _PUBLISHED_STEPS / run.steps)),
    )


def _times(points: Tensor, own: slice, random: np.random.Generator) -> Tensor:
    """A random one for each of our points, the same however they are shared."""
    if gpu := draws_of(kernels_for(points)):
        return gpu.uniform(random_keys(random, 1)[0], range(len(points))[own])
    return points.new_tensor(random.random(len(points)))[own]


def _floats_per_point(model: FieldModel) -> int:
    """The most that finding a density holds at once on a GPU, roughly."""
    field, run = model.field, model.run
    if isinstance(field, VoxelField) or model.fused():
        return 32
    if isinstance(field, HashGridField):
        return 2 * field.encoding.width + 128
    return max(1024, 4 * run.mlp_width if isinstance(run, MlpKeys) else 0)
