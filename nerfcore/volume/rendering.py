"""Differentiable volume rendering of packed samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels import fields
from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.fields import Composite, Samples

# Both take t_starts, t_ends and ray_indices, each (S,). Densities are (S,) and colours (S, 3).
SigmaFn = Callable[[Tensor, Tensor, Tensor], Tensor]
RgbSigmaFn = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class Rendering:
    """Every part is differentiable with respect to the colours and densities."""

    color: Tensor  # (R, 3)
    opacity: Tensor  # (R,)
    depth: Tensor  # (R,) the mean t of the weights; zero for an empty ray
    distortion: Tensor  # (R,) Mip-NeRF 360's loss
    weights: Tensor  # (S,)


def render(
    samples: Samples, rgb_sigma_fn: RgbSigmaFn, background: Tensor | None = None
) -> Rendering:
    """`background` is (3,) or (R, 3); black if left out.

    The callback is called even with no samples, so that a loss on the result can always be
    backpropagated.
    """
    rgb, sigma = rgb_sigma_fn(samples.t_starts, samples.t_ends, samples.ray_indices)
    if rgb.shape != (len(samples), 3):
        raise ValueError(f"colours must have the shape {(len(samples), 3)}, not {tuple(rgb.shape)}")
    weights, sums = composite(samples, sigma, rgb.float())
    color, opacity = sums[:, fields.RAY_COLOR], sums[:, fields.RAY_OPACITY]
    if background is not None:
        color = color + (1 - opacity[:, None]) * background
    depth = sums[:, fields.RAY_DEPTH] / opacity.clamp(min=1e-10)
    return Rendering(color, opacity, depth, sums[:, fields.RAY_DISTORTION], weights)


def composite(samples: Samples, sigma: Tensor, rgb: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The weights and the rays' sums."""
    weights, sums = _Composite.apply(samples, checked_densities(samples, sigma), rgb)
    return weights, sums


def checked_densities(samples: Samples, sigma: Tensor) -> Tensor:
    if sigma.shape != (len(samples),):
        raise ValueError(
            f"densities must have the shape {(len(samples),)}, not {tuple(sigma.shape)}"
        )
    return sigma.float()


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, samples: Samples, sigma: Tensor, rgb: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        result = kernels_for(sigma).composite(samples, sigma, rgb)
        ctx.samples = samples
        ctx.save_for_backward(sigma, rgb, *result)
        return result.weights, result.sums

    @staticmethod
    def backward(ctx: Any, d_weights: Tensor, d_sums: Tensor) -> tuple[Tensor | None, ...]:
        sigma, rgb, *result = ctx.saved_tensors
        return None, *kernels_for(sigma).composite_backward(
            ctx.samples, sigma, rgb, Composite(*result), d_sums, d_weights
        )
