"""The loss of splats, and its gradient: the fused L1 + SSIM, or a method's own by autograd."""

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Color, Kernels, Target
from nerfcore.kernels.layout import SSIM_RADIUS
from nerfcore.methods.hooks import checked_loss, seeded
from nerfcore.methods.photo import Photo
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats

_LOSS, _REGULARIZATION = 1, 2  # what random numbers are drawn for. Densifying has 0


def with_halo(rows: range, camera: Camera, halo: int = 2 * SSIM_RADIUS) -> range:
    """The rows plus the 10 on each side that SSIM's gradient depends on."""
    return range(max(rows.start - halo, 0), min(rows.stop + halo, camera.height))


def l1_ssim(
    kernels: Kernels,
    image: Tensor,
    view: View,
    rows: range,
    background: Color,
    ssim_weight: float,
    batch_size: int,
) -> tuple[Tensor, Tensor]:
    """These rows' share of a batch's loss, and the batch's gradient for their pixels.

    The image and the view hold the rows with their halo.
    """
    top = with_halo(rows, view.camera).start
    scale = 1 / (3 * max(view.valid_count, 1) * batch_size)
    weights = scale - ssim_weight * scale, ssim_weight * scale
    # Each pixel's whole gradient is found by one rank, as densification sums its magnitude.
    near = with_halo(rows, view.camera, SSIM_RADIUS)
    near, own = (range(part.start - top, part.stop - top) for part in (near, rows))
    target = Target(view.pixels, view.valid, background)
    return kernels.photometric_loss(image, target, near, *weights, own)


def own_loss(
    method: SplatMethod, image: Tensor, view: View, background: Color, step: int, batch_size: int
) -> tuple[Tensor, Tensor]:
    """A whole view's share of a batch's loss, and its gradient for the image."""
    photo, leaf = Photo(view, background, step), image.detach().requires_grad_()
    # Where the photo is masked the render takes its pixels, so that no loss can learn from them.
    render = leaf if view.valid is None else torch.where(photo.valid[..., None], leaf, photo.color)
    with seeded(image.device, method.seed, step, _LOSS):
        loss = checked_loss(method.loss(render, photo), "loss") / batch_size
    return loss.detach(), torch.autograd.grad(loss, leaf)[0].contiguous()


def add_regularization(
    method: SplatMethod, splats: Splats, gradient: Tensor, step: int
) -> Tensor | float:
    """Adds the term's gradient, and returns the term. It may be 0, for none."""
    leaf = splats.parameters.detach().requires_grad_()
    with seeded(leaf.device, method.seed, step, _REGULARIZATION):
        term = method.regularization(Splats(leaf, splats.degree))
    if isinstance(term, int | float) and term == 0:
        return 0.0
    term = checked_loss(term, "regularization")
    gradient += torch.autograd.grad(term, leaf)[0]
    return term.detach()
