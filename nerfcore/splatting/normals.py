"""The normal of a Gaussian."""

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera


def facing_normals(means: Tensor, quats: Tensor, scales: Tensor, camera: Camera) -> Tensor:
    """(N, 3): each Gaussian's shortest axis, in the world's frame, on the camera's side."""
    # By components, which is several times faster than products of 3 x 3 matrices.
    w, x, y, z = quats.T.contiguous()
    twice = 2 / (w * w + x * x + y * y + z * z).clamp(min=1e-24)
    a, b, c = torch.arange(3, device=scales.device)[:, None] == scales.abs().argmin(1)
    u, v, t = y * c - z * b, z * a - x * c, x * b - y * a  # (x, y, z) cross the unrotated axis
    axes = torch.stack(
        [
            a + twice * (w * u + y * t - z * v),
            b + twice * (w * v + z * u - x * t),
            c + twice * (w * t + x * v - y * u),
        ],
        1,
    )
    away = ((means.detach() - means.new_tensor(camera.center)) * axes.detach()).sum(1) > 0
    return torch.where(away[:, None], -axes, axes)
