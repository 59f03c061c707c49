"""The splat kernels as autograd functions.

A gradient of projected splats has the columns that kernels/layout.py describes, so autograd's sum
over several blends also adds up their absgrads.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfcore.geometry.camera import Camera
from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.interface import Bins, Color, Gaussians


class Project(torch.autograd.Function):
    """The fields of `Gaussians` to projected splats."""

    @staticmethod
    def forward(ctx: Any, camera: Camera, degree: int, antialiased: bool, *parts: Tensor) -> Tensor:
        ctx.view = camera, degree, antialiased
        ctx.save_for_backward(*parts)
        return kernels_for(parts[0]).project_gaussians(Gaussians(*parts), *ctx.view)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_projected: Tensor) -> tuple[Tensor | None, ...]:
        gaussians, (camera, degree, antialiased) = Gaussians(*ctx.saved_tensors), ctx.view
        gradients = kernels_for(d_projected).project_gaussians_backward(
            gaussians, camera, degree, d_projected, antialiased
        )
        return None, None, None, *gradients


class Planes(torch.autograd.Function):
    """Parameters, of which only the shapes are read, to the splats' planes."""

    @staticmethod
    def forward(ctx: Any, splats: Tensor, camera: Camera) -> Tensor:
        ctx.camera = camera
        ctx.save_for_backward(splats)
        return kernels_for(splats).planes(splats, camera)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_planes: Tensor) -> tuple[Tensor | None, ...]:
        (splats,) = ctx.saved_tensors
        d_splats = torch.zeros_like(splats)
        kernels_for(splats).planes_backward(splats, ctx.camera, d_planes.contiguous(), d_splats)
        return d_splats, None


class BlendRgb(torch.autograd.Function):
    """Projected splats, which `bins` was made from, to the image of their own colours."""

    @staticmethod
    def forward(
        ctx: Any, projected: Tensor, bins: Bins, background: Color, absgrad: bool
    ) -> Tensor:
        ctx.raster, ctx.absgrad = kernels_for(projected).blend(bins, background), absgrad
        # An alias: if `ctx.raster` held the output itself, the graph would be a cycle.
        image: Tensor = ctx.raster.image.detach()
        ctx.save_for_backward(image)
        return image

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_image: Tensor) -> tuple[Tensor | None, ...]:
        (image,) = ctx.saved_tensors  # raises if the caller has changed it in place
        kernels = kernels_for(image)
        d_projected = kernels.rasterize_backward(ctx.raster, d_image.contiguous(), ctx.absgrad)
        return d_projected, None, None, None


class BlendFeatures(torch.autograd.Function):
    """Projected splats, which `bins` was made from, and their features (N, C) to (H, W, C)."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, features: Tensor, bins: Bins, absgrad: bool) -> Tensor:
        image = kernels_for(projected).blend_features(bins, features)
        ctx.bins, ctx.absgrad = bins, absgrad
        ctx.save_for_backward(features, image)
        return image

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_image: Tensor) -> tuple[Tensor | None, ...]:
        features, image = ctx.saved_tensors
        gradients = kernels_for(image).blend_features_backward(
            ctx.bins, features, image, d_image.contiguous(), ctx.absgrad
        )
        return *gradients, None, None
