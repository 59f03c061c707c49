"""The standard 3D Gaussian splatting PLY file, as we and other trainers write it."""

import logging
import re
from collections.abc import Iterable
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from nerfcore.errors import InputError
from nerfcore.formats.ply_vertices import Header, open_vertices, read_header
from nerfcore.formats.splat_arrays import MAX_LOGIT, SplatArrays, constant_harmonic
from nerfcore.formats.splat_source import SPLATS_AT_ONCE, SplatSource
from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Format

__all__ = ["PlyFile", "SplatArrays", "is_antialiased", "read_ply", "write_ply", "write_ply_parts"]

log = logging.getLogger(__name__)

MODEL = Format("splats", 1, "train")

_ANTIALIASED = "antialiased"
_ANTIALIASED_BY_BRUSH = "SplatRenderMode: mip"
_MAX_DEGREE = 3

_MEAN = "x", "y", "z"
_SCALE = "scale_0", "scale_1", "scale_2"
_ROTATION = "rot_0", "rot_1", "rot_2", "rot_3"
_CONSTANT_HARMONIC = "f_dc_0", "f_dc_1", "f_dc_2"
_RGB = "red", "green", "blue"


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
    """Write a model that comes in parts, of `count` splats in all, holding one part at a time."""
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment nerfcore.{MODEL.name} version {MODEL.version}",
        *[f"comment {_ANTIALIASED}"] * antialiased,
        f"element vertex {count}",
        *(f"property float {name}" for name in _property_names(coefficients)),
        "end_header\n",
    ]
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode())
        written = 0
        for splats in parts:
            for start in range(0, len(splats.means), SPLATS_AT_ONCE):
                file.write(_packed(splats, slice(start, start + SPLATS_AT_ONCE)))
            written += len(splats.means)
        if written != count:
            raise ValueError(f"{path} was to get {count} splats, and got {written}")


def _packed(splats: SplatArrays, indices: slice) -> bytes:
    means, harmonics = splats.means[indices], splats.harmonics[indices]
    columns = [
        means,
        np.zeros_like(means),
        harmonics[:, 0],
        *(harmonics[:, 1:, channel] for channel in range(3)),
        splats.opacity_logits[indices, None],
        splats.log_scales[indices],
        splats.rotations[indices],
    ]
    return np.concatenate(columns, axis=1).astype("<f4").tobytes()


def _property_names(coefficients: int) -> list[str]:
    higher = (f"f_rest_{i}" for i in range(3 * (coefficients - 1)))
    return [*_MEAN, "nx", "ny", "nz", *_CONSTANT_HARMONIC, *higher, "opacity", *_SCALE, *_ROTATION]


def is_antialiased(path: Path) -> bool:
    """Whether a comment in the header says so. Only we and Brush write one."""
    return not {_ANTIALIASED, _ANTIALIASED_BY_BRUSH}.isdisjoint(read_header(path).comments)


def read_ply(path: Path) -> SplatArrays:
    return PlyFile(path).read(slice(None))


class PlyFile(SplatSource):
    """A splat PLY.

    Properties are found by name, and unknown ones are ignored. In a file that we wrote, a number
    that is not finite is damage. Other trainers do write such splats: they are left out with a
    warning, and `count` and all indices are of those that remain.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(path, "no such file", "Check the path, or run `nerfcore train` first")
        header = read_header(path)
        self._properties = header.properties
        self._is_ours = _is_ours(path, header)
        self._harmonics = _harmonic_properties(path, header)
        super().__init__(path, header.count, len(self._harmonics) // 3, is_antialiased(path))
        needed = *_MEAN, "opacity", *_SCALE, *_ROTATION, *self._harmonics
        self._vertices = open_vertices(path, header, needed)
        if not self._is_ours:
            self._leave_out_not_finite()

    @property
    def means(self) -> NDArray[np.float64]:
        return self._of_all(_MEAN)

    @property
    def opacity_logits(self) -> NDArray[np.float32]:
        return self._logits(self._of_all(("opacity",))[:, 0])

    def _take(self, stored: NDArray[np.intp]) -> SplatArrays:
        splats = self._decoded(self._vertices.take(stored))
        if self._is_ours and not all(np.isfinite(part).all() for part in vars(splats).values()):
            raise MODEL.damaged(self.path, "it holds numbers that are not finite")
        return splats

    def _of_all(self, names: tuple[str, ...]) -> NDArray[np.float64]:
        values = np.empty((self.count, len(names)))
        for part in self._slices():
            vertices = self._vertices.take(self._stored(part))
            values[part] = np.column_stack([vertices[name] for name in names])
        return values

    def _logits(self, stored: NDArray[Any]) -> NDArray[np.float32]:
        return np.array(stored if self._is_ours else stored.clip(-MAX_LOGIT, MAX_LOGIT), np.float32)

    def _decoded(self, vertices: NDArray[Any]) -> SplatArrays:
        with np.errstate(all="ignore"):
            # A view if all properties are little-endian floats.
            values = structured_to_unstructured(vertices, np.dtype(np.float32))

            def columns(names: Iterable[str]) -> NDArray[np.float32]:
                positions = [self._properties.index(name) for name in names]
                return np.asarray(values.take(positions, axis=1))

            harmonics = columns(self._harmonics).reshape(-1, self.coefficients, 3)
            return SplatArrays(
                means=columns(_MEAN),
                log_scales=columns(_SCALE),
                rotations=columns(_ROTATION),
                opacity_logits=self._logits(columns(["opacity"])[:, 0]),
                harmonics=constant_harmonic(harmonics / 255)
                if self._harmonics == _RGB
                else harmonics,
            )


def _is_ours(path: Path, header: Header) -> bool:
    """Whether we wrote the file. If so, its version and its size are checked."""
    version = re.search(rf"nerfcore\.{MODEL.name} version (\d+)", "\n".join(header.comments))
    if not version:
        return False
    MODEL.check_version(path, int(version[1]))
    size = header.size + header.count * header.vertex.itemsize
    if not header.is_text and path.stat().st_size != size:
        raise MODEL.damaged(
            path, f"its size does not fit the {header.count} splats that it announces"
        )
    return True


def _harmonic_properties(path: Path, header: Header) -> tuple[str, ...]:
    """The names of the colour's properties: the RGB of each coefficient in turn."""
    names = set(header.properties)
    if names.isdisjoint(("opacity", *_SCALE, *_ROTATION)):
        raise InputError(
            path,
            "is a point cloud or a mesh: its vertices have no opacity, scale or rotation",
            "Name the trained splats",
        )
    if "f_dc_0" not in names and all(c in names and header.vertex[c] == np.uint8 for c in _RGB):
        return _RGB  # nerfstudio's `--ply-color-mode rgb`
    higher = sum(name.startswith("f_rest_") for name in names)
    degree = isqrt(higher // 3 + 1) - 1
    if higher != 3 * degree * (degree + 2):
        raise InputError(
            path, f"has {higher} higher harmonics, which is no whole degree", "Export it again"
        )
    if degree > _MAX_DEGREE:
        log.warning("%s: harmonics above degree %d are left out", path, _MAX_DEGREE)
    # The file has all of red's coefficients, then green's, then blue's.
    used = range((min(degree, _MAX_DEGREE) + 1) ** 2 - 1)
    return (
        *_CONSTANT_HARMONIC,
        *(f"f_rest_{channel * higher // 3 + i}" for i in used for channel in range(3)),
    )
