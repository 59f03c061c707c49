"""A training photo, as a method's own loss is given it."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nerfcore.geometry.view import View
from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.interface import Color, Target


class Photo:
    """Public: `name`, `camera`, `background`, `step`, `color`, `valid` and `l1_ssim`."""

    def __init__(self, view: View, background: Color, step: int) -> None:
        self._view, self.name, self.camera = view, view.name, view.camera
        self.background = background  # to render on. Random if the photo has alpha
        self.step = step

    @cached_property
    def color(self) -> Tensor:
        """(height, width, 3) sRGB from 0 to 1, on `background`."""
        pixels = self._view.pixels / 255
        if pixels.shape[2] == 3:
            return pixels
        return torch.lerp(pixels.new_tensor(self.background), pixels[..., :3], pixels[..., 3:])

    @cached_property
    def valid(self) -> Tensor:
        """(height, width) bool. The others are masked, or blank after undistortion."""
        view = self._view
        return torch.ones_like(view.pixels[..., 0]).bool() if view.valid is None else view.valid > 0

    def l1_ssim(self, render: Tensor, ssim_weight: float = 0.2) -> Tensor:
        """The loss of 3DGS, as a mean over the valid pixels, by the fused kernel."""
        if render.shape != (expected := (self.camera.height, self.camera.width, 3)):
            raise ValueError(f"a render must have the shape {expected}, not {tuple(render.shape)}")
        view, scale = self._view, 1 / (3 * max(self._view.valid_count, 1))
        target = Target(view.pixels, view.valid, self.background)
        loss: Tensor = _L1Ssim.apply(render, target, (1 - ssim_weight) * scale, ssim_weight * scale)
        return loss


class _L1Ssim(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, render: Tensor, target: Target, l1: float, ssim: float) -> Tensor:
        image = render.detach().float().contiguous()
        loss, gradient = kernels_for(image).photometric_loss(
            image, target, range(len(image)), l1, ssim
        )
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, *d_loss: Tensor) -> tuple[Tensor, None, None, None]:
        return d_loss[0] * ctx.saved_tensors[0], None, None, None
