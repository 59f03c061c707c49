"""Splats to and from their files."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from nerfcore.formats.ply import SplatArrays, write_ply_parts
from nerfcore.kernels import layout
from nerfcore.methods.splat.model import Splats


def save_splats(
    path: Path, count: int, degree: int, chunks: Iterable[Tensor], antialiased: bool
) -> None:
    """`chunks` are the parameters of consecutive splats, `count` in all."""
    parts = (Splats(chunk.cpu(), degree).parts() for chunk in chunks)
    arrays = (SplatArrays(**{name: a.numpy() for name, a in part.items()}) for part in parts)
    write_ply_parts(path, count, layout.coefficients(degree), arrays, antialiased)


def splats_from(arrays: SplatArrays, device: torch.device) -> Splats:
    parts = {name: torch.from_numpy(values).to(device) for name, values in vars(arrays).items()}
    return Splats.from_parts(**parts)
