"""The standard 3D Gaussian splatting PLY file."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Format

MODEL = Format("splats", 1, "train")

_MAX_HEADER_BYTES = 1 << 16
_ROWS_PER_WRITE = 1 << 16


@dataclass(frozen=True)
class SplatArrays:
    """Values before activation, as the file holds them."""

    means: NDArray[np.float32]  # (N, 3)
    log_scales: NDArray[np.float32]  # (N, 3)
    rotations: NDArray[np.float32]  # (N, 4) wxyz
    opacity_logits: NDArray[np.float32]  # (N,)
    harmonics: NDArray[np.float32]  # (N, (degree + 1)², 3)


def write_ply(path: Path, splats: SplatArrays) -> None:
    count, coefficients, _ = splats.harmonics.shape
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment nerfcore.{MODEL.name} version {MODEL.version}",
        f"element vertex {count}",
        *(f"property float {name}" for name in _property_names(coefficients)),
        "end_header\n",
    ]
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode())
        for start in range(0, count, _ROWS_PER_WRITE):
            rows = slice(start, start + _ROWS_PER_WRITE)
            means, harmonics = splats.means[rows], splats.harmonics[rows]
            columns = [
                means,
                np.zeros_like(means),
                harmonics[:, 0],
                *(harmonics[:, 1:, channel] for channel in range(3)),
                splats.opacity_logits[rows, None],
                splats.log_scales[rows],
                splats.rotations[rows],
            ]
            file.write(np.concatenate(columns, axis=1).astype("<f4").tobytes())


def read_ply(path: Path) -> SplatArrays:
    if not path.is_file():
        raise MODEL.missing(path)
    with path.open("rb") as file:
        start, end_marker, _ = file.read(_MAX_HEADER_BYTES).partition(b"end_header\n")
    header = start.decode(errors="replace")
    vertices = re.search(r"^element vertex (\d+)$", header, re.MULTILINE)
    if not (end_marker and vertices and header.startswith("ply\nformat binary_little_endian")):
        raise MODEL.damaged(path, "its header is not that of a binary PLY")
    if version := re.search(rf"nerfcore\.{MODEL.name} version (\d+)", header):
        MODEL.check_version(path, int(version[1]))

    names = re.findall(r"^property float (\w+)$", header, re.MULTILINE)
    rest = sum(name.startswith("f_rest_") for name in names) // 3
    if rest not in (0, 3, 8, 15) or names != _property_names(rest + 1):
        raise MODEL.damaged(path, "its properties are not the standard ones")
    count, offset = int(vertices[1]), len(start) + len(end_marker)
    if path.stat().st_size != offset + 4 * count * len(names):
        raise MODEL.damaged(path, f"its size does not fit the {count} splats that it announces")
    table = np.fromfile(path, "<f4", offset=offset).reshape(count, len(names))
    if not np.isfinite(table).all():
        raise MODEL.damaged(path, "it holds numbers that are not finite")
    higher = table[:, 9:-8].reshape(count, 3, rest).transpose(0, 2, 1)
    return SplatArrays(
        means=table[:, :3],
        log_scales=table[:, -7:-4],
        rotations=table[:, -4:],
        opacity_logits=table[:, -8],
        harmonics=np.concatenate([table[:, None, 6:9], higher], axis=1),
    )


def _property_names(coefficients: int) -> list[str]:
    def numbered(stem: str, count: int) -> list[str]:
        return [f"{stem}_{i}" for i in range(count)]

    return [
        *("x", "y", "z", "nx", "ny", "nz"),
        *numbered("f_dc", 3),
        *numbered("f_rest", 3 * (coefficients - 1)),
        "opacity",
        *numbered("scale", 3),
        *numbered("rot", 4),
    ]
