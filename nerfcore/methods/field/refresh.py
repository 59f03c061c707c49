"""Refreshing a field's occupancy grid during training."""

from collections.abc import Callable

import torch
from torch import Tensor

from nerfcore.methods.field.model import FieldModel
from nerfcore.schedule import Draw, generator

_PUBLISHED_STEPS = 20_000  # the length of the run for which the schedules' constants are given


def refresh_grid(
    model: FieldModel, step: int, own: slice, all_reduce_sum: Callable[[Tensor], Tensor]
) -> None:
    """Each replica finds the densities of its `own` share of the points."""
    run = model.run
    random = generator(run.seed, Draw.GRID, step)

    def density(points: Tensor) -> Tensor:
        times = points.new_tensor(random.random(len(points)))
        found = torch.zeros_like(times)
        found[own] = model.field.density(model.to_unit_cube(points[own]), times[own])
        return all_reduce_sum(found)

    model.grid.update(
        density,
        model.step_size,
        seed=int(random.integers(2**63)),
        everywhere=step < max(1, min(256, run.steps // 20)),
        # A short run cannot wait as long for what has gone to fade.
        decay=max(0.8, 0.95 ** max(1, _PUBLISHED_STEPS / run.steps)),
    )
