"""Rasterising Gaussians, and the images that come of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.interface import Bins
from nerfcore.splatting import arguments
from nerfcore.splatting.functions import BlendFeatures, BlendRgb, Planes, Project
from nerfcore.splatting.normals import facing_normals

_LEAST_NORMAL = 1e-6  # a shorter sum of normals has no direction
_TINY = 1e-20


def rasterize(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    camera: Camera,
    *,
    sh_degree: int | None = None,
    background: Tensor | Sequence[float] | None = None,
    antialiased: bool = False,
    absgrad: bool = False,
) -> "Rendering":
    """Render N Gaussians from one camera. All tensors are float32, and on one device.

    means: (N, 3), in the world.
    quats: (N, 4), wxyz, of any length.
    scales: (N, 3), standard deviations, not their logs.
    opacities: (N,), from 0 to 1, not their logits.
    colors: (N, channels) of any values; or with `sh_degree`, (N, K, 3) spherical harmonics, of
        which the first (sh_degree + 1) ** 2 are used.
    background: (channels,) or (height, width, channels). Zeros if left out.
    antialiased: fade each Gaussian as far as the low-pass filter widens it (Mip-Splatting).
    absgrad: also sum `Rendering.means2d_absgrad` in the backward pass.
    """
    arguments.check_gaussians(means, quats, scales, opacities, colors)
    channels = arguments.checked_channels(colors, len(means), sh_degree)
    arguments.check_camera(camera)
    if background is not None:
        background = arguments.checked_background(background, camera, channels, means.device)

    # Three channels ride in the projected splats, as they do in nerfcore's own training.
    rgb = colors.flatten(1) if channels == 3 else means.new_empty(len(means), 0)
    parts = (part.contiguous() for part in (means, quats, scales, opacities, rgb))
    degree = layout.PLAIN_COLOR if sh_degree is None else int(sh_degree)
    projected = Project.apply(camera, degree, antialiased, *parts)
    features = None if channels == 3 else colors
    return Rendering(projected, (means, quats, scales), features, camera, background, absgrad)


class Rendering:
    """What `rasterize` returns. Each image is differentiable, and is computed when first read."""

    def __init__(
        self,
        projected: Tensor,
        geometry: tuple[Tensor, Tensor, Tensor],
        features: Tensor | None,
        camera: Camera,
        background: Tensor | None,
        absgrad: bool,
    ) -> None:
        self._projected, self._geometry, self._features = projected, geometry, features
        self._camera, self._background, self._absgrad = camera, background, absgrad
        self._modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        self._versions = {
            id(tensor): tensor._version
            for tensor in (*geometry, features, background)
            if tensor is not None and not tensor.is_inference()
        }
        if projected.requires_grad:
            projected.retain_grad()

    @cached_property
    def color(self) -> Tensor:
        """(height, width, channels), over the background."""
        background = self._background
        with self._as_when_made("color", self._features, background):
            if self._features is not None:
                image = self._blend(self._features)
            elif background is not None and background.ndim == 1 and not background.requires_grad:
                return self._blend_rgb(background.tolist())
            else:
                image = self._blend_rgb((0.0, 0.0, 0.0))
            if background is None:
                return image
            return image.addcmul(1 - self.alpha[..., None], background.to(image.device))

    @cached_property
    def alpha(self) -> Tensor:
        """(height, width): the sum of the Gaussians' weights."""
        with self._as_when_made("alpha"):
            return self._alpha_and_depth[..., 0].contiguous()

    @cached_property
    def depth(self) -> Tensor:
        """(height, width): the weighted mean of the Gaussians' z in the camera; 0 if none."""
        with self._as_when_made("depth"):
            alpha, total = self._alpha_and_depth.unbind(2)
            return total / alpha.clamp(min=1e-10)

    @cached_property
    def median_depth(self) -> Tensor:
        """(height, width): the z at which a ray peaks in the last Gaussian that it meets with over
        half of its light left; 0 if none. Only that Gaussian's mean and shape get a gradient.
        """
        with self._as_when_made("median_depth", *self._geometry):
            (means, quats, scales), camera = self._geometry, self._camera
            splats = means.new_zeros(len(means), layout.LINE)
            splats[:, layout.MEAN], splats[:, layout.ROTATION] = means, quats
            splats[:, layout.LOG_SCALE] = scales.abs().clamp(min=_TINY).log()
            planes = Planes.apply(splats, camera)
            chosen = kernels_for(means).median_planes(self._bins, planes.detach())[1]
            a, b, c = torch.cat([planes, means.new_zeros(1, 3)])[chosen].unbind(2)  # -1 is none
            x, y = (
                torch.arange(n, device=means.device) + 0.5 for n in (camera.width, camera.height)
            )
            inverse = a * x + b * y[:, None] + c
            return (inverse > _TINY) / torch.where(inverse > _TINY, inverse, 1)

    @cached_property
    def normal(self) -> Tensor:
        """(height, width, 3): a unit vector in the world's frame; zeros if there is no Gaussian.

        It is the direction of the weighted sum of the Gaussians' shortest axes, each taken on the
        side that faces the camera.
        """
        with self._as_when_made("normal", *self._geometry):
            total = self._blend(facing_normals(*self._geometry, self._camera))
            return total * total.square().sum(2, keepdim=True).clamp(min=_LEAST_NORMAL**2).rsqrt()

    @property
    def radii(self) -> Tensor:
        """(N, 2): half the width and height in pixels that a Gaussian covers; 0 if out of view."""
        return self._projected.detach()[:, layout.RADII].clone()

    @property
    def means2d_grad(self) -> Tensor:
        """(N, 2), after `backward`: the gradient with respect to the centres, in pixels."""
        return self._gradient()[:, layout.CENTER]

    @property
    def means2d_absgrad(self) -> Tensor:
        """(N, 2), after `backward`: the sum over pixels of that gradient's absolute value."""
        if not self._absgrad:
            raise RuntimeError("`means2d_absgrad` needs rasterize(..., absgrad=True)")
        return self._gradient()[:, layout.ABSGRAD]

    def _gradient(self) -> Tensor:
        if not self._projected.requires_grad or self._projected.grad is None:
            raise RuntimeError(
                "there is no view-space gradient yet: `means` must require a gradient, and "
                "backward() must have run on a loss of this rendering"
            )
        return self._projected.grad

    @cached_property
    def _bins(self) -> Bins:
        projected, camera = self._projected.detach(), self._camera
        return kernels_for(projected).bin(projected, camera.width, range(camera.height))

    @cached_property
    def _alpha_and_depth(self) -> Tensor:
        """(height, width, 2): the weighted sums of ones and of depths."""
        depths, means = self._projected.detach()[:, layout.DEPTH], self._geometry[0]
        if self._modes[1] and means.requires_grad:
            # The kernels' depths have no gradient. This term is zero, and has it.
            along = (means * means.new_tensor(self._camera.forward)).sum(1)
            depths = depths + (along - along.detach())
        return self._blend(torch.stack([torch.ones_like(depths), depths], 1))

    def _blend(self, features: Tensor) -> Tensor:
        image: Tensor = BlendFeatures.apply(
            self._projected, features.contiguous(), self._bins, self._absgrad
        )
        return image

    def _blend_rgb(self, background: Sequence[float]) -> Tensor:
        image: Tensor = BlendRgb.apply(
            self._projected, self._bins, tuple(background), self._absgrad
        )
        return image

    @contextmanager
    def _as_when_made(self, image: str, *inputs: Tensor | None) -> Iterator[None]:
        """Makes an image independent of when it is first read, such as under `no_grad`."""
        for tensor in inputs:
            if tensor is None or tensor.is_inference():
                continue
            if tensor._version != self._versions[id(tensor)]:
                raise RuntimeError(
                    f"an input of `rasterize` has since been changed in place: read `{image}` "
                    "before the optimizer's step"
                )
        inference, grad = self._modes
        with torch.inference_mode(inference), torch.set_grad_enabled(grad):
            yield
