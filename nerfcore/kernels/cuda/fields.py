"""Launching the CUDA kernels for radiance fields."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda.accumulation import VARIANTS, Accumulation, Tuner, candidates
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.fields import (
    RAY_COLUMNS,
    VOXEL_COLUMNS,
    Composite,
    HashLevel,
    MarchGrid,
    MarchRays,
    Samples,
)
from nerfcore.kernels.timing import Timeline

_MAX_LEVELS, _MAX_VOXEL_SIDE = integer("gpu::kMaxLevels"), integer("kMaxVoxelSide")


def require(tensor: Tensor | None, *shape: int) -> Any:
    """The tensor, if it has this shape or is None."""
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"a kernel needs the shape {shape}, and got {tuple(tensor.shape)}")
    return tensor


def _read(tensor: Tensor | None, *shape: int) -> Any:
    """As an input of a kernel: a copy, if it is not contiguous."""
    return None if tensor is None else require(tensor, *shape).detach().contiguous()


class CudaFieldKernels:
    waves: Sequence[int] = (32, 128, 512)  # few and long, as each makes the host wait

    def __init__(self, launch: Launcher, accumulation: str, threshold: int | None) -> None:
        self.launch = launch
        choices = candidates(accumulation, threshold, offered=VARIANTS[:3])
        self._hash_tuner = Tuner("the hash grid", choices, Timeline(launch.device))

    def march(self, rays: MarchRays, grid: MarchGrid, limit: int) -> Samples:
        count, (levels, side, *_) = len(rays.near), grid.occupied.shape
        if not (grid.step > 0 and grid.cone >= 0 and limit > 0):
            raise ValueError("steps must be positive")
        low, high = grid.box[:3], grid.box[3:]
        shape = (
            *((a + b) / 2 for a, b in zip(low, high, strict=True)),
            *(2 / (b - a) for a, b in zip(low, high, strict=True)),
            *(side, levels, grid.step, grid.cone, math.log1p(grid.cone) / math.log(2)),
        )
        lines = _read(rays.origins, count, 3), _read(rays.directions, count, 3)
        near, far, jitter = (_read(part, count) for part in (rays.near, rays.far, rays.jitter))
        cursor = require(rays.cursor, count)
        occupied = _read(grid.occupied, levels, side, side, side).view(torch.uint8)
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
        given = *_packed(samples), _read(sigma, count), _read(rgb, count, 3)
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
        saved = _read(result.weights, count), _read(result.transmittance, count)
        d_outputs = _read(d_sums, rays, RAY_COLUMNS), _read(d_weights, count)
        given = *_packed(samples), _read(rgb, count, 3), *saved, *d_outputs
        self.launch("composite_backward", rays * WARP, *given, *gradients)
        return gradients

    def resample(self, edges: Tensor, weights: Tensor, jitter: Tensor, count: int) -> Tensor:
        rays, intervals = weights.shape
        if not intervals:
            raise ValueError("a histogram needs an interval")
        cumulative = _read(weights, rays, intervals).cumsum(1)
        given = _read(edges, rays, intervals + 1), cumulative, _read(jitter, rays)
        result = edges.new_empty(rays, count + 1)
        self.launch("resample", result.numel(), *given, rays, intervals, count + 1, result)
        return result

    def hash_encode(self, positions: Tensor, levels: Sequence[HashLevel], table: Tensor) -> Tensor:
        count = positions.shape[1]
        features = positions.new_empty(2 * len(levels), count)
        given = _read(positions, 3, count), count, _flat(levels, table)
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
        given = _read(positions, 3, count), count, _flat(levels, table)
        d_features = _read(d_features, 2 * len(levels), count)
        scratch: list[Tensor] = []

        def add_to(target: Tensor, way: Accumulation) -> None:
            rest = d_features, *way.arguments, target
            self.launch("hash_encode_backward", count, *given, *rest, rows=len(levels))

        def trial(way: Accumulation) -> None:
            scratch[:] = scratch or [torch.zeros_like(d_table)]
            add_to(scratch[0], way)

        self._hash_tuner.before_pass(d_features.numel(), trial)
        add_to(require(d_table, *table.shape), self._hash_tuner.choice)
        if not wants_positions:
            return None
        d_positions = positions.new_empty(3, count)
        rest = len(levels), table, d_features, d_positions
        self.launch("hash_encode_position_gradient", count, *given, *rest)
        return d_positions

    def voxel_lookup(
        self, positions: Tensor, directions: Tensor | None, links: Tensor, table: Tensor
    ) -> Tensor:
        count, given = positions.shape[1], _voxels(positions, links, table)
        values = positions.new_empty(1 if directions is None else 4, count)
        if directions is None:
            self.launch("voxel_density", count, *given, table, values)
        else:
            self.launch("voxel_lookup", count, *given, _read(directions, 3, count), table, values)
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
        rest = _read(directions, 3, count), _read(d_values, 4, count)
        self.launch("voxel_lookup_backward", count, *given, *rest, d_table)

    def mlp(self, widths: Sequence[int], weights: Tensor, inputs: Tensor) -> Tensor:
        """Both passes are torch's matrix products."""
        matrices = _matrices(widths, weights)
        return matrices[-1] @ _activations(matrices, inputs)[-1]

    def mlp_backward(
        self,
        widths: Sequence[int],
        weights: Tensor,
        inputs: Tensor,
        d_outputs: Tensor,
        d_weights: Tensor,
        wants_inputs: bool,
    ) -> Tensor | None:
        matrices, d_matrices = _matrices(widths, weights), _matrices(widths, d_weights)
        activations, d_layer = _activations(matrices, inputs), d_outputs
        for layer in reversed(range(len(matrices))):
            d_matrices[layer].addmm_(d_layer, activations[layer].T)
            if layer:
                d_layer = (matrices[layer].T @ d_layer).mul_(activations[layer] > 0)
        return matrices[0].T @ d_layer if wants_inputs else None


def _packed(samples: Samples) -> tuple[Any, ...]:
    edges = samples.t_starts, samples.t_ends
    all_edges = (_read(edge, len(samples)) for edge in (*edges, *(samples.spaced or edges)))
    return samples.offsets.contiguous(), len(samples.offsets) - 1, len(samples), *all_edges


def _flat(levels: Sequence[HashLevel], table: Tensor) -> list[int]:
    require(table, len(table), 2)
    if len(levels) > _MAX_LEVELS or any(
        level.cells < 1 or level.size < 1 or level.first + level.size > len(table)
        for level in levels
    ):
        raise ValueError("the levels do not fit the table")
    return [*chain(*levels), *[0] * 3 * (_MAX_LEVELS - len(levels))]


def _voxels(positions: Tensor, links: Tensor, table: Tensor) -> tuple[Any, ...]:
    count, side = positions.shape[1], len(links)
    require(table, len(table), VOXEL_COLUMNS)
    if not 2 <= side <= _MAX_VOXEL_SIDE:
        raise ValueError(f"a voxel grid has from 2 to {_MAX_VOXEL_SIDE} voxels a side")
    return _read(positions, 3, count), count, _read(links, side, side, side), side, len(table)


def _matrices(widths: Sequence[int], weights: Tensor) -> list[Tensor]:
    shapes = [(after, before) for before, after in pairwise(widths)]
    parts = weights.detach().split([rows * columns for rows, columns in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _activations(matrices: list[Tensor], inputs: Tensor) -> list[Tensor]:
    """The input of each layer."""
    activations = [inputs.detach()]
    for matrix in matrices[:-1]:
        activations.append((matrix @ activations[-1]).relu_())
    return activations
