"""Quaternions in torch, for what happens too rarely to need a kernel."""

import torch
from torch import Tensor


def rotation_matrices(quaternions: Tensor) -> Tensor:
    """(N, 4) wxyz of any length to (N, 3, 3). A zero quaternion gives the identity."""
    length = quaternions.square().sum(-1, keepdim=True).clamp(min=1e-24).sqrt()
    w, x, y, z = (quaternions / length).unbind(-1)
    zero = torch.zeros_like(w)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).view(-1, 3, 3)
    identity = torch.eye(3, dtype=w.dtype, device=w.device)
    return identity + 2 * w[:, None, None] * cross + 2 * cross @ cross
