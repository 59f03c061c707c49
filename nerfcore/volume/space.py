"""Rays and boxes, and bringing all of space into one."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor


def contract(points: Tensor) -> Tensor:
    """Map all of space (..., 3) into the unit cube, of which the cube ±1 takes the middle half.

    This is Mip-NeRF 360's contraction in the maximum norm, so that it fills a grid's corners.
    """
    radius = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return points * ((0.5 - 0.25 / radius) / radius) + 0.5


def intersect_box(
    origins: Tensor, directions: Tensor, box: Sequence[float], near: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Where rays (R, 3) enter and leave a box, no nearer than `near`. For a miss, both are `near`.

    A box is its lowest x, y and z, and then its highest.
    """
    faces = _faces(tuple(box), origins.dtype, origins.device)
    crossings = (faces - origins) / torch.where(directions.abs() < 1e-20, 1e-20, directions)
    enter = torch.minimum(*crossings).amax(1).clamp(min=near)
    leave = torch.maximum(*crossings).amin(1)
    hit = enter < leave
    return torch.where(hit, enter, near), torch.where(hit, leave, near)


@lru_cache(maxsize=16)
def _faces(box: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Kept, as copying to a GPU makes the host wait for it."""
    with torch.inference_mode(False):
        return torch.tensor(box, dtype=dtype, device=device).view(2, 1, 3)
