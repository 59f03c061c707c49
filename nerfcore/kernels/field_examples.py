"""Exercises, as in examples.py, for the fused kernels of fields, which only a GPU has."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfcore.geometry.rays import RayBlock
from nerfcore.kernels import reference_hash_field as reference
from nerfcore.kernels.cuda.fields import CudaFieldKernels
from nerfcore.kernels.cuda.hash_field import CudaHashField
from nerfcore.kernels.examples import Results
from nerfcore.kernels.fields import HashLevel, MarchGrid, Samples
from nerfcore.kernels.hash_field import (
    HashField,
    HashFieldGradients,
    LossWeights,
    MarchLimits,
    Network,
)
from nerfcore.kernels.interface import Kernels

# With this one, no unit of the example's networks is so near zero that rounding could tip its ReLU.
_SEED = 0
_LEVELS = HashLevel(3, 0, 64), HashLevel(6, 64, 343), HashLevel(11, 407, 256)


class _Scene:
    """The same random field and rays for every back end, on its device."""

    def __init__(self, kernels: Kernels) -> None:
        self._device, self._generator = kernels.device, torch.Generator().manual_seed(_SEED)
        table = 4 * self.signed(663, 2)
        self.field = HashField(
            _LEVELS, table, self._network(8, 64, 16), self._network(32, 64, 64, 3)
        )
        self.fused = (
            CudaHashField(kernels, self.field) if isinstance(kernels, CudaFieldKernels) else None
        )

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator).to(self._device)

    def signed(self, *shape: int) -> Tensor:
        return 2 * self.uniform(*shape) - 1

    def block(self, rays: int) -> RayBlock:
        table = self.uniform(rays, 16)
        table[:, :3] = 1.5 * normalize(self.signed(rays, 3))
        table[:, 3:6] = normalize(self.signed(rays, 3) - table[:, :3])
        table[:, 14] -= 1
        return RayBlock(table)

    def _network(self, *widths: int) -> Network:
        layers = [self.signed(a * b) * (6 / (a + b)) ** 0.5 for a, b in pairwise(widths)]
        return Network(widths, torch.cat(layers))


def fused_networks(kernels: Kernels) -> Results:
    scene, results = _Scene(kernels), {}

    def coarse(*shape: int) -> Tensor:
        """Multiples of 1/8, whose sums are exact, so that no ReLU tips."""
        return (8 * scene.signed(*shape)).round() / 8

    for widths in ((32, 64, 16), (32, 64, 64, 3), (25, 64, 64, 3), (10, 16, 1)):
        weights, inputs = coarse(sum(a * b for a, b in pairwise(widths))), coarse(widths[0], 300)
        outputs, d_weights = kernels.mlp(widths, weights, inputs), torch.zeros_like(weights)
        d_outputs = coarse(*outputs.shape)
        d_inputs = kernels.mlp_backward(widths, weights, inputs, d_outputs, d_weights, True)
        assert d_inputs is not None
        results[f"outputs and gradient, {widths}"] = torch.cat([outputs, d_inputs]).T
        results[f"weights' gradient, {widths}"] = d_weights[:, None]
    return results


def fused_marching(kernels: Kernels) -> Results:
    scene = _Scene(kernels)
    block, points = scene.block(48), scene.uniform(3, 200)
    grid = MarchGrid(scene.uniform(2, 6, 6, 6) < 0.7, (-1, -1, -1, 1, 1, 1), 0.02, 0.01)
    limits = MarchLimits((-2, -2, -2, 2, 2, 2), 0.1, 0.4, 0.004, points.new_ones(()))
    if scene.fused:
        densities = scene.fused.density(points)
        samples, _ = scene.fused.march(block.rays.table, grid, limits, False, block.jitter)
    else:
        densities = reference.density(scene.field, points)
        samples = reference.march(scene.field, block.rays, grid, limits, False, block.jitter)
    # Sums for each ray, as rounding may put a sample on either side of a limit.
    sums = points.new_zeros(len(block), 3)
    sums[:, 0] = samples.offsets.diff()
    sums[:, 1].index_add_(0, samples.ray_indices, samples.t_starts)
    sums[:, 2].index_add_(0, samples.ray_indices, samples.t_ends - samples.t_starts)
    return {"densities": densities[:, None], "samples": sums}


def fused_field_step(kernels: Kernels) -> Results:
    scene, rays, each = _Scene(kernels), 10, 9
    block, field, weights = scene.block(rays), scene.field, LossWeights(0.7, 0.2, 0.1, 1.2)
    edges = 0.7 * scene.uniform(rays, each + 1).cumsum(1)
    numbers = torch.arange(rays * each + 1, device=edges.device)
    starts, ends = edges[:, :-1].flatten(), edges[:, 1:].flatten()
    samples = Samples(starts, ends, numbers[:-1] // each, numbers[::each].contiguous())
    if scene.fused:
        parameters = field.table, field.geometry.weights, field.color.weights
        gradients = HashFieldGradients(*map(torch.zeros_like, parameters))
        done = scene.fused.forward(block.rays.table, block.table, samples, False, weights)
        scene.fused.backward(done, gradients)
        errors = done.errors
    else:
        errors, gradients = reference.errors_and_gradients(field, block, samples, False, weights)
    named = {f"gradient of the {name}": part for name, part in gradients._asdict().items()}
    return {name: part.view(-1, 1) for name, part in ({"errors": errors} | named).items()}


FIELD_EXAMPLES: list[Callable[[Kernels], Results]] = [
    fused_networks,
    fused_marching,
    fused_field_step,
]
