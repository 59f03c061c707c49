"""The standard 3D Gaussian splatting PLY file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Format

MODEL = Format("splats", 1, "train")

_ANTIALIASED = "comment antialiased"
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


def write_ply(path: Path, splats: SplatArrays, antialiased: bool = False) -> None:
    count, coefficients, _ = splats.harmonics.shape
    write_ply_parts(path, count, coefficients, [splats], antialiased)


def write_ply_parts(
    path: Path,
    count: int,
    coefficients: int,
    parts: Iterable[SplatArrays],
    antialiased: bool = False,
) -> None:
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment nerfcore.{MODEL.name} version {MODEL.version}",
        *[_ANTIALIASED] * antialiased,
        f"element vertex {count}",
        *(f"property float {name}" for name in _property_names(coefficients)),
        "end_header\n",
    ]
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode())
        written = 0
        for splats in parts:
            for start in range(0, len(splats.means), _ROWS_PER_WRITE):
                file.write(_packed(splats, slice(start, start + _ROWS_PER_WRITE)))
            written += len(splats.means)
        if written != count:
            raise ValueError(f"{path} was to get {count} splats, and got {written}")


def _packed(splats: SplatArrays, rows: slice) -> bytes:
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
    return np.concatenate(columns, axis=1).astype("<f4").tobytes()


def is_antialiased(path: Path) -> bool:
    with path.open("rb") as file:
        return _ANTIALIASED.encode() in file.read(_MAX_HEADER_BYTES).partition(b"end_header")[0]


def read_ply(path: Path) -> SplatArrays:
    return PlyFile(path).read(slice(None))


class PlyFile:
    """Mapped into memory, so that some rows can be read without the others."""

    def __init__(self, path: Path) -> None:
        self.path = path
        offset, self.count, self.coefficients = _layout(path)
        shape = self.count, len(_property_names(self.coefficients))
        self._table = (
            np.memmap(path, "<f4", "r", offset, shape) if self.count else np.empty(shape, "<f4")
        )

    @property
    def means(self) -> NDArray[np.float64]:
        return np.array(self._table[:, :3], np.float64)

    @property
    def opacity_logits(self) -> NDArray[np.float32]:
        return np.array(self._table[:, -8])

    def read(self, rows: slice | NDArray[np.intp]) -> SplatArrays:
        table = np.array(self._table[rows])
        if not np.isfinite(table).all():
            raise MODEL.damaged(self.path, "it holds numbers that are not finite")
        higher = table[:, 9:-8].reshape(len(table), 3, self.coefficients - 1).transpose(0, 2, 1)
        return SplatArrays(
            means=table[:, :3],
            log_scales=table[:, -7:-4],
            rotations=table[:, -4:],
            opacity_logits=table[:, -8],
            harmonics=np.concatenate([table[:, None, 6:9], higher], axis=1),
        )


def _layout(path: Path) -> tuple[int, int, int]:
    """Where the rows start, how many there are, and their number of harmonics."""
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
    return offset, count, rest + 1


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
