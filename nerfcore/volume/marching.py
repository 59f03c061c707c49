"""Marching rays through an occupancy grid, in waves, for as long as they have light left."""

from itertools import chain, repeat
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.fields import MarchGrid, MarchRays, Samples
from nerfcore.volume.packing import packed, within
from nerfcore.volume.rendering import SigmaFn, checked_densities
from nerfcore.volume.space import intersect_box


class Occupancy(Protocol):
    """What marching reads of an `OccupancyGrid`."""

    occupied: Tensor
    mean_thickness: Tensor
    box: tuple[float, ...]

    @property
    def outer_box(self) -> tuple[float, ...]: ...


class MarchRules(NamedTuple):
    """As `OccupancyGrid.sample` describes them."""

    step_size: float
    cone_angle: float
    near: float
    far: float
    early_stop: float
    alpha_threshold: float


def march(
    grid: Occupancy,
    origins: Tensor,
    directions: Tensor,
    sigma_fn: SigmaFn | None,
    rules: MarchRules,
    jitter: Tensor | None,
    span: Tensor | None,
    light: Tensor | None,
) -> Samples:
    origins, directions = origins.float(), directions.float()
    kernels, count = kernels_for(origins), len(origins)
    enter, leave = intersect_box(origins, directions, grid.outer_box, rules.near)
    jitter = torch.zeros_like(enter) if jitter is None else jitter.float()
    cursor = enter.new_zeros(count, dtype=torch.int32)
    leave = leave if span is None else leave.minimum(span[1])
    rays = MarchRays(origins, directions, enter, leave.clamp(max=rules.far), jitter, cursor)
    cells = MarchGrid(grid.occupied, grid.box, rules.step_size, rules.cone_angle)
    faintest = (grid.mean_thickness / 4).clamp(max=rules.alpha_threshold)  # spares a young field
    thinnest = -torch.log1p(-faintest)

    waves: list[tuple[Tensor, ...]] = []
    light = torch.ones_like(enter) if light is None else light
    for limit in chain(kernels.waves, repeat(kernels.waves[-1])):
        marched = kernels.march(rays, cells, limit)
        wave = marched if span is None else within(marched, span)
        parts = wave.t_starts, wave.t_ends, wave.ray_indices
        dropped = torch.zeros_like(wave.t_starts, dtype=torch.bool)
        if sigma_fn is not None and len(wave):
            sigma = checked_densities(wave, sigma_fn(*parts))
            seen = kernels.composite(wave, sigma, None).transmittance * light[wave.ray_indices]
            # From thicknesses, so that where a wave or a span ends decides nothing.
            thickness = sigma * (wave.t_ends - wave.t_starts)
            dropped = (seen < rules.early_stop) | (thickness < thinnest)
            light *= (
                torch.zeros_like(light).scatter_add_(0, wave.ray_indices, thickness).neg().exp()
            )
            cursor.masked_fill_(light < rules.early_stop, -1)
        waves.append((*parts, dropped))
        if len(marched) < limit:  # so no ray was cut short, and a GPU need not be asked
            break

    starts, ends, indices, dropped = (torch.cat(parts) for parts in zip(*waves, strict=True))
    kept = (~dropped).nonzero()[:, 0]
    indices, order = indices.index_select(0, kept).sort(stable=True)
    order = kept.index_select(0, order)
    return packed(starts.index_select(0, order), ends.index_select(0, order), indices, count)
