"""Launching the CUDA kernels for radiance fields."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda import network
from nerfcore.kernels.cuda.accumulation import VARIANTS, Accumulation, Tuner, candidates
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.shapes import read, require
from nerfcore.kernels.fields import (
    RAY_COLUMNS,
    VOXEL_COLUMNS,
    Composite,
    HashLevel,
    MarchGrid,
    MarchRays,
    Samples,
)
from nerfcore.kernels.hash_field import WhenWhole
from nerfcore.kernels.timing import Timeline

_MAX_LEVELS, _MAX_VOXEL_SIDE = integer("gpu::kMaxLevels"), integer("kMaxVoxelSide")
_LEVELS_A_PART = 4  # of a gradient that is handed on in parts


class CudaFieldKernels:
    waves: Sequence[int] = (32, 128, 512)  # few and long, as each makes the host wait

    def __init__(self, launch: Launcher, accumulation: str, threshold: int | None) -> None:
        self.launch = launch
        choices = candidates(accumulation, threshold, offered=VARIANTS[:3])
        self._hash_tuner = Tuner("the hash grid", choices, Timeline(launch.device))

    def march(self, rays: MarchRays, grid: MarchGrid, limit: int) -> Samples:
        count, (shape, occupied) = len(rays.near), flat_grid(grid)
        if limit <= 0:
            raise ValueError("steps must be positive")
        lines = read(rays.origins, count, 3), read(rays.directions, count, 3)
        near, far, jitter = (read(part, count) for part in (rays.near, rays.far, rays.jitter))
        cursor = require(rays.cursor, count)
        steps, offsets = cursor.new_empty(count, limit), near.new_zeros(count + 1, dtype=torch.long)
        given = *lines, near, far, jitter, cursor, count, shape, occupied, limit
        self.launch("march", count * WARP, *given, steps, offsets[1:])
        total = int(offsets.cumsum_(0)[-1])
        packed = near.new_empty(total), near.new_empty(total), offsets.new_empty(total)
        found = near, jitter, count, shape, limit, steps, offsets
        self.launch("pack_samples", count * WARP if total else 0, *found, *packed)
        return Samples(*packed, offsets)

    def composite(self, samples: Samples, sigma: Tensor, rgb: Tensor | None) -> Composite:
        rays, count = len(samples.offsets) - 1, len(samples)
        sums = sigma.new_empty(rays, RAY_COLUMNS)
        result = Composite(sigma.new_empty(count), sigma.new_empty(count), sums)
        given = *_packed(samples), read(sigma, count), read(rgb, count, 3)
        self.launch("composite", rays * WARP, *given, *result)
        return result

    def composite_backward(
        self,
        samples: Samples,
        sigma: Tensor,
        rgb: Tensor | None,
        result: Composite,
        d_sums: Tensor,
        d_weights: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        rays, count = len(samples.offsets) - 1, len(samples)
        gradients = sigma.new_empty(count), None if rgb is None else sigma.new_empty(count, 3)
        saved = read(result.weights, count), read(result.transmittance, count)
        d_outputs = read(d_sums, rays, RAY_COLUMNS), read(d_weights, count)
        given = *_packed(samples), read(rgb, count, 3), *saved, *d_outputs
        self.launch("composite_backward", rays * WARP, *given, *gradients)
        return gradients

    def resample(self, edges: Tensor, weights: Tensor, jitter: Tensor, count: int) -> Tensor:
        rays, intervals = weights.shape
        if not intervals:
            raise ValueError("a histogram needs an interval")
        cumulative = read(weights, rays, intervals).cumsum(1)
        given = read(edges, rays, intervals + 1), cumulative, read(jitter, rays)
        result = edges.new_empty(rays, count + 1)
        self.launch("resample", result.numel(), *given, rays, intervals, count + 1, result)
        return result

    def hash_encode(self, positions: Tensor, levels: Sequence[HashLevel], table: Tensor) -> Tensor:
        count = positions.shape[1]
        features = positions.new_empty(2 * len(levels), count)
        given = read(positions, 3, count), count, flat_levels(levels, table)
        self.launch("hash_encode", count, *given, table, features, rows=len(levels))
        return features

    def hash_encode_backward(
        self,
        positions: Tensor,
        levels: Sequence[HashLevel],
        table: Tensor,
        d_features: Tensor,
        d_table: Tensor,
        wants_positions: bool,
    ) -> Tensor | None:
        count = positions.shape[1]
        positions, d_features = read(positions, 3, count), read(d_features, 2 * len(levels), count)
        self.add_hash_gradient(positions, levels, d_features, require(d_table, *table.shape))
        if not wants_positions:
            return None
        d_positions: Tensor = positions.new_empty(3, count)
        given = positions, count, flat_levels(levels, table), len(levels), table, d_features
        self.launch("hash_encode_position_gradient", count, *given, d_positions)
        return d_positions

    def add_hash_gradient(
        self,
        positions: Tensor,
        levels: Sequence[HashLevel],
        d_features: Tensor,
        d_table: Tensor,
        when_whole: WhenWhole | None = None,
    ) -> None:
        """With `when_whole`, a few levels at a time. They must then lie in the table in order."""
        count = positions.shape[1]
        positions, d_features = read(positions, 3, count), read(d_features, 2 * len(levels), count)
        scratch: list[Tensor] = []

        def add_to(target: Tensor, way: Accumulation, part: range) -> None:
            own = flat_levels(levels[part.start : part.stop], target)
            rest = d_features[2 * part.start : 2 * part.stop], *way.arguments, target
            self.launch("hash_encode_backward", count, positions, count, own, *rest, rows=len(part))

        def trial(way: Accumulation) -> None:
            scratch[:] = scratch or [torch.zeros_like(d_table)]
            add_to(scratch[0], way, range(len(levels)))

        self._hash_tuner.before_pass(d_features.numel(), trial)
        if when_whole is None:
            add_to(d_table, self._hash_tuner.choice, range(len(levels)))
            return
        # Finest first: the coarse levels are small, and nothing is left to hide the last part.
        for first in reversed(range(0, len(levels), _LEVELS_A_PART)):
            part = range(first, min(first + _LEVELS_A_PART, len(levels)))
            add_to(d_table, self._hash_tuner.choice, part)
            last = levels[part[-1]]
            when_whole(d_table[levels[first].first : last.first + last.size])

    def voxel_lookup(
        self, positions: Tensor, directions: Tensor | None, links: Tensor, table: Tensor
    ) -> Tensor:
        count, given = positions.shape[1], _voxels(positions, links, table)
        values = positions.new_empty(1 if directions is None else 4, count)
        if directions is None:
            self.launch("voxel_density", count, *given, table, values)
        else:
            self.launch("voxel_lookup", count, *given, read(directions, 3, count), table, values)
        return values

    def voxel_lookup_backward(
        self,
        positions: Tensor,
        directions: Tensor,
        links: Tensor,
        d_values: Tensor,
        d_table: Tensor,
    ) -> None:
        count, given = positions.shape[1], _voxels(positions, links, d_table)
        rest = read(directions, 3, count), read(d_values, 4, count)
        self.launch("voxel_lookup_backward", count, *given, *rest, d_table)

    def mlp(self, widths: Sequence[int], weights: Tensor, inputs: Tensor) -> Tensor:
        outputs = inputs.new_empty(widths[-1], inputs.shape[1])
        return network.forward(self.launch, widths, weights, inputs, outputs)

    def mlp_backward(
        self,
        widths: Sequence[int],
        weights: Tensor,
        inputs: Tensor,
        d_outputs: Tensor,
        d_weights: Tensor,
        wants_inputs: bool,
    ) -> Tensor | None:
        given = widths, weights, inputs, d_outputs, d_weights, wants_inputs
        return network.backward(self.launch, *given)


def flat_grid(grid: MarchGrid) -> tuple[tuple[float, ...], Tensor]:
    """The fields of MarchGrid in cuda_ext/math/march.h, and the cells as bytes."""
    levels, side, *_ = grid.occupied.shape
    if not (grid.step > 0 and grid.cone >= 0):
        raise ValueError("steps must be positive")
    low, high = grid.box[:3], grid.box[3:]
    shape = (
        *((a + b) / 2 for a, b in zip(low, high, strict=True)),
        *(2 / (b - a) for a, b in zip(low, high, strict=True)),
        *(side, levels, grid.step, grid.cone, math.log1p(grid.cone) / math.log(2)),
    )
    return shape, read(grid.occupied, levels, side, side, side).view(torch.uint8)


def flat_levels(levels: Sequence[HashLevel], table: Tensor) -> tuple[int, ...]:
    """The fields of Levels in cuda_ext/kernels/levels.cuh."""
    entries = table.shape[0]
    require(table, entries, 2)
    return _flat_levels(tuple(levels), entries)


@lru_cache(maxsize=64)
def _flat_levels(levels: tuple[HashLevel, ...], entries: int) -> tuple[int, ...]:
    if len(levels) > _MAX_LEVELS or any(
        level.cells < 1 or level.size < 1 or level.first + level.size > entries for level in levels
    ):
        raise ValueError("the levels do not fit the table")
    return *chain(*levels), *[0] * 3 * (_MAX_LEVELS - len(levels))


def _packed(samples: Samples) -> tuple[Any, ...]:
    edges = samples.t_starts, samples.t_ends
    all_edges = (read(edge, len(samples)) for edge in (*edges, *(samples.spaced or edges)))
    return samples.offsets.contiguous(), len(samples.offsets) - 1, len(samples), *all_edges


def _voxels(positions: Tensor, links: Tensor, table: Tensor) -> tuple[Any, ...]:
    count, side = positions.shape[1], len(links)
    require(table, len(table), VOXEL_COLUMNS)
    if not 2 <= side <= _MAX_VOXEL_SIDE:
        raise ValueError(f"a voxel grid has from 2 to {_MAX_VOXEL_SIDE} voxels a side")
    return read(positions, 3, count), count, read(links, side, side, side), side, len(table)
