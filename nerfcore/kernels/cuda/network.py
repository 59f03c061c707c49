"""Small networks: the kernels of network.cu for the shapes that they have, and else cuBLAS."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor

from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.cuda.shapes import read, require

# By their hidden layers: the kernel, and the most inputs and outputs that it takes.
_KERNELS = {
    (64,): ("geometry_network", 32, 16),
    (64, 64): ("color_network", 32, 8),
    (16,): ("proposal_network", 16, 8),
}
_THREADS_A_POINT = 2
_TILES_A_BLOCK = 4  # in the backward pass


def forward(
    launch: Launcher, widths: Sequence[int], weights: Tensor, inputs: Tensor, outputs: Tensor
) -> Tensor:
    """Fills `outputs`, and returns it."""
    count = inputs.shape[1]
    require(outputs, widths[-1], count)
    if kernel := _kernel_for(widths):
        given = _arguments(widths, weights, inputs)
        launch(kernel, count * _THREADS_A_POINT, *given, outputs)
        return outputs
    matrices = _matrices(widths, weights)
    return torch.mm(matrices[-1], _activations(matrices, inputs)[-1], out=outputs)


def backward(
    launch: Launcher,
    widths: Sequence[int],
    weights: Tensor,
    inputs: Tensor,
    d_outputs: Tensor,
    d_weights: Tensor,
    wants_inputs: bool,
) -> Tensor | None:
    if kernel := _kernel_for(widths):
        count, given = inputs.shape[1], _arguments(widths, weights, inputs)
        d_inputs = inputs.new_empty(widths[0], count) if wants_inputs else None
        rest = read(d_outputs, widths[-1], count), require(d_weights, *weights.shape), d_inputs
        launch(f"{kernel}_backward", -(-count * _THREADS_A_POINT // _TILES_A_BLOCK), *given, *rest)
        return d_inputs
    matrices, d_matrices = _matrices(widths, weights), _matrices(widths, d_weights)
    activations, d_layer = _activations(matrices, inputs), d_outputs
    for layer in reversed(range(len(matrices))):
        d_matrices[layer].addmm_(d_layer, activations[layer].T)
        if layer:
            d_layer = (matrices[layer].T @ d_layer).mul_(activations[layer] > 0)
    return matrices[0].T @ d_layer if wants_inputs else None


def _kernel_for(widths: Sequence[int]) -> str | None:
    kernel, inputs, outputs = _KERNELS.get(tuple(widths[1:-1]), (None, 0, 0))
    return kernel if 0 < widths[0] <= inputs and 0 < widths[-1] <= outputs else None


def _arguments(
    widths: Sequence[int], weights: Tensor, inputs: Tensor
) -> tuple[Tensor, int, int, Tensor, int]:
    count = inputs.shape[1]
    weights, inputs = read(weights, weight_count(*widths)), read(inputs, widths[0], count)
    if weights.storage_offset() % 4:  # they are read 16 bytes at a time
        weights = weights.detach().clone()
    return weights, widths[0], widths[-1], inputs, count


@cache
def weight_count(*widths: int) -> int:
    return sum(before * after for before, after in pairwise(widths))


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
