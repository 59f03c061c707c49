"""The fused operations of kernels/cuda/hash_field.py in plain torch, with autograd."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nerfcore.geometry.rays import RayBlock, Rays
from nerfcore.kernels import fields
from nerfcore.kernels.fields import MarchGrid, MarchRays, Samples
from nerfcore.kernels.hash_field import (
    WELL_OUTSIDE,
    HashField,
    HashFieldGradients,
    LossWeights,
    MarchLimits,
)
from nerfcore.kernels.reference_fields import ReferenceFieldKernels
from nerfcore.kernels.torch_maths import harmonic_basis, packed_mlp

_REFERENCE = ReferenceFieldKernels()
_ALL_STEPS = 1 << 22


def density(field: HashField, points: Tensor) -> Tensor:
    return _density_from(_geometry(field, points))


def march(
    field: HashField,
    rays: Rays,
    grid: MarchGrid,
    limits: MarchLimits,
    bounded: bool,
    jitter: Tensor,
) -> Samples:
    """Evaluates every occupied step, and then drops the hidden and the faint ones."""
    crossings = (rays.table.new_tensor(limits.box).view(2, 1, 3) - rays.origins) / rays.directions
    enter, leave = crossings.amin(0).amax(1).clamp(min=limits.near), crossings.amax(0).amin(1)
    cursor = torch.zeros(len(rays), dtype=torch.int32)
    lines = MarchRays(rays.origins, rays.directions, enter, leave, jitter, cursor)
    found = _REFERENCE.march(lines, grid, _ALL_STEPS)
    sigma = density(field, _points(rays, found, bounded))
    alpha = -(sigma * (found.t_starts - found.t_ends)).expm1()
    kept = _REFERENCE.composite(found, sigma, None).transmittance >= limits.early_stop
    kept &= alpha >= (limits.mean_thickness / 4).clamp(max=limits.alpha_threshold)
    indices = found.ray_indices[kept]
    offsets = torch.searchsorted(indices, torch.arange(len(rays) + 1))
    return Samples(found.t_starts[kept], found.t_ends[kept], indices, offsets)


@torch.enable_grad()
def errors_and_gradients(
    field: HashField, block: RayBlock, samples: Samples, bounded: bool, weights: LossWeights
) -> tuple[Tensor, HashFieldGradients]:
    parameters = field.table, field.geometry.weights, field.color.weights
    table, geometry, color = (tensor.detach().requires_grad_() for tensor in parameters)
    field = field._replace(table=table, geometry=field.geometry._replace(weights=geometry))
    rays, indices = block.rays, samples.ray_indices
    outputs = _geometry(field, _points(rays, samples, bounded))
    inputs = torch.cat([outputs, harmonic_basis(rays.directions[indices].T, 3)])
    rgb = packed_mlp(field.color.widths, color, inputs[: field.color.widths[0]]).sigmoid()
    sigma = _density_from(outputs)
    if weights.full_gradient_from:
        share = (samples.t_starts / weights.full_gradient_from).square().clamp(max=1)
        rgb, sigma = rgb.detach().lerp(rgb, share), sigma.detach().lerp(sigma, share)

    sample_weights, _, sums = _REFERENCE.composite(samples, sigma, rgb.T)
    shown = sums[:, fields.RAY_COLOR] + (1 - sums[:, fields.RAY_OPACITY, None]) * block.backgrounds
    errors = weights.color * (shown - block.colors).square().mean(1)
    loss = errors.sum() + weights.distortion * sums[:, fields.RAY_DISTORTION].sum()
    if block.log_ranges.shape[1]:
        near, far = block.log_ranges[indices].unbind(1)
        distance = ((samples.t_starts + samples.t_ends) / 2).log()
        outside = (torch.maximum(near - distance, distance - far) / WELL_OUTSIDE).clamp(0, 1)
        loss = loss + weights.depth * (sample_weights * outside).sum()
    return errors.detach(), HashFieldGradients(*torch.autograd.grad(loss, [table, geometry, color]))


def _points(rays: Rays, samples: Samples, bounded: bool) -> Tensor:
    middles, indices = (samples.t_starts + samples.t_ends) / 2, samples.ray_indices
    points = rays.origins[indices].T + middles * rays.directions[indices].T
    radius = points.abs().amax(0).clamp(min=1)
    return 0.5 + (points / 2 if bounded else (2 - 1 / radius) * points / radius / 4)


def _geometry(field: HashField, points: Tensor) -> Tensor:
    features = _REFERENCE.hash_encode(points, field.levels, field.table)
    missing = field.geometry.widths[0] - len(features)
    return packed_mlp(*field.geometry, pad(features, (0, 0, 0, missing)))


def _density_from(outputs: Tensor) -> Tensor:
    """The gradient passes through the limit."""
    log_density = outputs[0] - 1
    return (log_density - (log_density.detach() - 15).relu()).exp()
