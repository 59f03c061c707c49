"""Launching the fused kernels of a hash grid's field. kernels/hash_field.py has their types."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from nerfcore.geometry.rays import Rays
from nerfcore.kernels.cuda import network
from nerfcore.kernels.cuda.fields import CudaFieldKernels, flat_grid, flat_levels
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.shapes import read, require
from nerfcore.kernels.fields import Composite, MarchGrid, Samples
from nerfcore.kernels.hash_field import (
    HashField,
    HashFieldGradients,
    LossWeights,
    MarchLimits,
    WhenWhole,
)

_MOST_FEATURES, _HIDDEN = 32, 64  # of the geometry's network, in hash_march.cu
_MOST_HARMONICS = 16
_PLAIN_COLUMNS, _GUIDED_COLUMNS = 14, 16  # of a block, without and with ranges of depths


class Shading(NamedTuple):
    points: Tensor  # (3, S)
    features: Tensor  # the input of the geometry's network
    color_inputs: Tensor
    sigma: Tensor  # (S,)
    rgb: Tensor  # (S, 3)


class ForwardPass(NamedTuple):
    samples: Samples
    shading: Shading
    composite: Composite
    errors: Tensor  # (R,) the colour's part of the loss
    d_sums: Tensor
    d_weights: Tensor | None
    full_gradient_from: float


def sample_points(
    launch: Launcher,
    rays: Tensor,
    intervals: tuple[Tensor, ...],
    bounded: bool,
    times: Tensor | None = None,
    harmonics: Tensor | None = None,
) -> Tensor:
    """The middles (3, S) in the unit cube of starts, ends and ray indices, for any field.

    Fills `times` (S,) and the directions' `harmonics` (any, S), if they are given.
    """
    count, rows = intervals[0].shape[0], 0 if harmonics is None else harmonics.shape[0]
    if rows > _MOST_HARMONICS:
        raise ValueError(f"a direction has up to {_MOST_HARMONICS} harmonics, not {rows}")
    points = rays.new_empty(3, count)
    given = read(rays, rays.shape[0], Rays.COLUMNS), *(read(part, count) for part in intervals)
    results = points, require(times, count), rows, require(harmonics, rows, count)
    launch("sample_points", count, *given, count, bounded, *results)
    return points


class CudaHashField:
    """Where `bounded` is false, points are contracted."""

    def __init__(self, kernels: CudaFieldKernels, field: HashField) -> None:
        if not self.suits(field):
            raise ValueError(f"no fused kernel has the widths {field.geometry.widths}")
        self._kernels, self._launch, self._field = kernels, kernels.launch, field

    @staticmethod
    def suits(field: HashField) -> bool:
        features, *hidden, _ = field.geometry.widths
        return 2 * len(field.levels) <= features <= _MOST_FEATURES and hidden == [_HIDDEN]

    def density(self, points: Tensor) -> Tensor:
        """(N,) at points (3, N) in the unit cube."""
        count = points.shape[1]
        given, densities = (read(points, 3, count), count), points.new_empty(count)
        self._launch("hash_density", count, *given, *self._density_arguments(), densities)
        return densities

    def march(
        self,
        rays: Tensor,
        grid: MarchGrid,
        limits: MarchLimits,
        bounded: bool,
        jitter: Tensor | None = None,
        span: Tensor | None = None,
        light: Tensor | None = None,
    ) -> tuple[Samples, int]:
        """The kept samples, and how many were evaluated. It waits for the GPU once."""
        count, (shape, occupied) = rays.shape[0], flat_grid(grid)
        words = math.ceil(_most_steps(grid, limits) / WARP)
        notes, enters = rays.new_empty(count, 2, words, dtype=torch.int32), rays.new_empty(count)
        counts = rays.new_empty(2 * count + 1, dtype=torch.long)
        steps = read(jitter, count), count, shape, words, notes, enters
        ends = *limits.box, limits.near, limits.early_stop, limits.alpha_threshold, bounded
        rules = require(limits.mean_thickness), ends, read(span, 2, count), require(light, count)
        given = read(rays, count, Rays.COLUMNS), *steps, occupied, *rules
        self._launch("hash_march", count * WARP, *given, *self._density_arguments(), counts)
        kept, queries = counts.cumsum_(0)[count::count].tolist() if count else (0, 0)
        offsets = counts[: count + 1] if count else counts.zero_()
        packed = rays.new_empty(kept), rays.new_empty(kept), counts.new_empty(kept)
        self._launch("pack_kept_samples", count * WARP if kept else 0, *steps, offsets, *packed)
        return Samples(*packed, offsets), queries

    def shade(self, rays: Tensor, intervals: tuple[Tensor, ...], bounded: bool) -> Shading:
        """At the samples with these starts, ends and ray indices."""
        launch, (levels, table, geometry, color) = self._launch, self._field
        count, outputs = intervals[0].shape[0], geometry.widths[-1]
        color_inputs = rays.new_empty(color.widths[0], count)
        points = sample_points(launch, rays, intervals, bounded, None, color_inputs[outputs:])
        features = self._kernels.hash_encode(points, levels, table)
        if missing := geometry.widths[0] - 2 * len(levels):
            features = pad(features, (0, 0, 0, missing))
        network.forward(launch, *geometry, features, color_inputs[:outputs])
        logits = network.forward(launch, *color, color_inputs, rays.new_empty(3, count))
        sigma, rgb = rays.new_empty(count), rays.new_empty(count, 3)
        launch("activate_samples", count, color_inputs, logits, count, sigma, rgb)
        return Shading(points, features, color_inputs, sigma, rgb)

    def forward(
        self, rays: Tensor, block: Tensor, samples: Samples, bounded: bool, weights: LossWeights
    ) -> ForwardPass:
        """Renders the block's rays, and finds the loss's gradient by what they composite."""
        count, columns = len(samples.offsets) - 1, block.shape[1]
        if columns not in (_PLAIN_COLUMNS, _GUIDED_COLUMNS):
            raise ValueError(f"a block of rays cannot have {columns} columns")
        block = read(block, count, columns)
        intervals = samples.t_starts, samples.t_ends, samples.ray_indices
        shading = self.shade(rays, intervals, bounded)
        result = self._kernels.composite(samples, shading.sigma, shading.rgb)
        errors, d_sums, d_weights = rays.new_empty(count), torch.empty_like(result.sums), None
        given = block, count, columns, result.sums, weights.color, weights.distortion
        self._launch("ray_loss", count, *given, errors, d_sums)
        if columns == _GUIDED_COLUMNS:
            d_weights, total = torch.empty_like(result.weights), len(samples)
            rest = *(read(part, total) for part in intervals), total, weights.depth, d_weights
            self._launch("depth_loss", total, block, columns, *rest)
        depth = weights.full_gradient_from
        return ForwardPass(samples, shading, result, errors, d_sums, d_weights, depth)

    def backward(
        self, done: ForwardPass, gradients: HashFieldGradients, when_whole: WhenWhole | None = None
    ) -> None:
        """Adds to the gradients. Levels that are not in use are never reported as whole."""
        kernels, (levels, _, geometry, color) = self._kernels, self._field
        (points, features, color_inputs, sigma, rgb), samples = done.shading, done.samples
        d_sigma, d_rgb = kernels.composite_backward(
            samples, sigma, rgb, done.composite, done.d_sums, done.d_weights
        )
        count = len(samples)
        d_logits = rgb.new_empty(3, count)
        given = read(samples.t_starts, count), done.full_gradient_from, sigma, rgb, count
        self._launch("activate_samples_backward", count, *given, d_sigma, d_rgb, d_logits)

        d_inputs = kernels.mlp_backward(*color, color_inputs, d_logits, gradients.color, True)
        assert d_inputs is not None
        d_inputs[0].add_(d_sigma)
        d_outputs = d_inputs[: geometry.widths[-1]]
        d_features = kernels.mlp_backward(*geometry, features, d_outputs, gradients.geometry, True)
        assert d_features is not None
        if when_whole:
            when_whole(gradients.color)
            when_whole(gradients.geometry)
        d_features = d_features[: 2 * len(levels)]
        kernels.add_hash_gradient(points, levels, d_features, gradients.table, when_whole)

    def _density_arguments(self) -> tuple[Any, ...]:
        levels, table, (widths, weights), _ = self._field
        weights = read(weights, network.weight_count(*widths))
        return flat_levels(levels, table), len(levels), table, weights, widths[0]


def _most_steps(grid: MarchGrid, limits: MarchLimits) -> float:
    """Of any ray in the box. Steps only grow with distance, so one that starts at 0 has most."""
    length = math.dist(limits.box[:3], limits.box[3:])
    bend = min(length, grid.step / grid.cone) if grid.cone else length
    growing = math.log(length / bend) / math.log1p(grid.cone) if grid.cone else 0
    return 1.001 * (bend / grid.step + growing) + 2  # with room for rounding
