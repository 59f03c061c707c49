"""Maths in plain torch, for the reference and for what is too rare to need a kernel."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from nerfcore.kernels import layout


def rotation_matrices(quaternions: Tensor) -> Tensor:
    """(N, 4) wxyz of any length to (N, 3, 3). A zero quaternion gives the identity."""
    length = quaternions.square().sum(-1, keepdim=True).clamp(min=1e-24).sqrt()
    w, x, y, z = (quaternions / length).unbind(-1)
    zero = torch.zeros_like(w)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).view(-1, 3, 3)
    identity = torch.eye(3, dtype=w.dtype, device=w.device)
    return identity + 2 * w[:, None, None] * cross + 2 * cross @ cross


def harmonic_basis(directions: Tensor, degree: int) -> Tensor:
    """(coefficients, N), at unit directions (3, N)."""
    x, y, z = directions
    terms = [  # (4 pi times the squared norm, the polynomial on the unit sphere)
        (1, torch.ones_like(x)),
        *((3, polynomial) for polynomial in (-y, z, -x)),
        (15, x * y),
        (15, -y * z),
        (5 / 4, 3 * z * z - 1),
        (15, -x * z),
        (15 / 4, x * x - y * y),
        (35 / 8, y * (y * y - 3 * x * x)),
        (105, x * y * z),
        (21 / 8, y * (1 - 5 * z * z)),
        (7 / 4, z * (5 * z * z - 3)),
        (21 / 8, x * (1 - 5 * z * z)),
        (105 / 4, z * (x * x - y * y)),
        (35 / 8, x * (3 * y * y - x * x)),
    ][: layout.coefficients(degree)]
    return torch.stack([math.sqrt(norm / (4 * math.pi)) * term for norm, term in terms])


def packed_mlp(widths: Sequence[int], weights: Tensor, inputs: Tensor) -> Tensor:
    """The network of `FieldKernels.mlp`."""
    first = 0
    for before, after in pairwise(widths):
        matrix = weights[first : first + after * before].view(after, before)
        inputs = matrix @ (inputs.relu() if first else inputs)
        first += after * before
    return inputs
