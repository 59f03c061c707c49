"""The native operations as torch modules.

Their backward passes add straight into the parameter's `.grad`. Handing autograd a gradient would
mean making and adding a table of tens of megabytes at every step.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.fields import HashLevel
from nerfcore.kernels.torch_maths import packed_mlp

_COARSEST_CELLS = 16


def gradient_of(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class HashEncoding(nn.Module):
    """Instant-NGP's encoding, with two features a level."""

    def __init__(self, levels: int, log2_size: int, finest: int) -> None:
        super().__init__()
        self.levels: list[HashLevel] = []
        first = 0
        for level in range(levels):
            cells = round(
                _COARSEST_CELLS * (finest / _COARSEST_CELLS) ** (level / max(levels - 1, 1))
            )
            self.levels.append(HashLevel(cells, first, min((cells + 1) ** 3, 1 << log2_size)))
            first += self.levels[-1].size
        self.table = nn.Parameter(torch.empty(first, 2).uniform_(-1e-4, 1e-4))
        self.width = 2 * levels
        self.active = self.levels

    def coarsen(self, halvings: int) -> None:
        finest = max(self.levels[-1].cells >> halvings, self.levels[0].cells)
        self.active = [level for level in self.levels if level.cells <= finest]

    def forward(self, points: Tensor) -> Tensor:
        features: Tensor = _HashEncode.apply(points.float(), self.table, self.active)
        missing = self.width - len(features)
        return pad(features, (0, 0, 0, missing)) if missing else features


class _HashEncode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, table: Tensor, levels: list[HashLevel]) -> Tensor:
        ctx.save_for_backward(points)
        ctx.table, ctx.levels = table, levels
        return kernels_for(points).hash_encode(points, levels, table)

    @staticmethod
    def backward(ctx: Any, d_features: Tensor) -> tuple[Tensor | None, None, None]:
        (points,) = ctx.saved_tensors
        d_points = kernels_for(points).hash_encode_backward(
            points,
            ctx.levels,
            ctx.table,
            d_features,
            gradient_of(ctx.table),
            ctx.needs_input_grad[0],
        )
        return d_points, None, None


class SmallMlp(nn.Module):
    """A ReLU network without biases, from (widths[0], N) to (widths[-1], N)."""

    def __init__(self, widths: Sequence[int], output_gain: float = 1.0) -> None:
        super().__init__()
        self.widths = list(widths)
        layers = [
            torch.empty(after * before).uniform_(-1, 1) * math.sqrt(6 / (before + after))
            for before, after in pairwise(widths)
        ]
        layers[-1] *= output_gain
        self.weights = nn.Parameter(torch.cat(layers))

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_autocast_enabled(inputs.device.type):  # the fused kernel is float32
            return packed_mlp(self.widths, self.weights, inputs).float()
        outputs: Tensor = _FusedMlp.apply(inputs, self.weights, self.widths)
        return outputs


class _FusedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, widths: list[int]) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.weights, ctx.widths = weights, widths
        return kernels_for(inputs).mlp(widths, weights, inputs)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, None, None]:
        (inputs,) = ctx.saved_tensors
        d_inputs = kernels_for(inputs).mlp_backward(
            ctx.widths,
            ctx.weights,
            inputs,
            d_outputs,
            gradient_of(ctx.weights),
            ctx.needs_input_grad[0],
        )
        return d_inputs, None, None


class VoxelLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, points: Tensor, directions: Tensor, links: Tensor, table: Tensor
    ) -> Tensor:
        ctx.save_for_backward(points, directions, links)
        ctx.table = table
        return kernels_for(points).voxel_lookup(points, directions, links, table)

    @staticmethod
    def backward(ctx: Any, d_values: Tensor) -> tuple[None, ...]:
        points, directions, links = ctx.saved_tensors
        kernels_for(points).voxel_lookup_backward(
            points, directions, links, d_values, gradient_of(ctx.table)
        )
        return None, None, None, None


def frequencies(values: Tensor, count: int, active: int | None = None) -> Tensor:
    """Values (C, N), and the sine and cosine of 2^k times each, for k below `count`.

    Those from k = `active` on are zero.
    """
    active = count if active is None else active
    octaves = torch.arange(active, device=values.device).exp2()
    angles = octaves[:, None, None] * values
    waves = torch.stack([angles.sin(), angles.cos()], 1).flatten(0, 2)
    return torch.cat(
        [values, waves, values.new_zeros(2 * len(values) * (count - active), values.shape[1])]
    )
