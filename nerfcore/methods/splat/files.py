"""Splats to and from their files."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from nerfcore.formats import ply
from nerfcore.formats.ply import SplatArrays, read_ply, write_ply_parts
from nerfcore.formats.splat_formats import is_antialiased_spz, read_splat, read_spz
from nerfcore.geometry.camera import FLIP_YZ
from nerfcore.kernels import layout
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.rotation import rotated

READERS = {
    ".ply": read_ply,
    ".splat": read_splat,
    ".spz": lambda path: rotated(read_spz(path), FLIP_YZ),
}


def is_antialiased(path: Path) -> bool:
    """Whether the file says that its splats were trained so."""
    says = {".ply": ply.is_antialiased, ".spz": is_antialiased_spz}.get(path.suffix.lower())
    return bool(says and says(path))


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
