"""Niantic's .spz format: one gzip stream, with each property of all splats in turn."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from nerfcore.errors import InputError
from nerfcore.formats.splat_arrays import (
    OTHER_COMPONENTS,
    SplatArrays,
    decoded_splats,
    rounded_bytes,
    smallest_three,
)
from nerfcore.formats.splat_rotation import moved
from nerfcore.formats.splat_source import SplatSource
from nerfcore.store.atomic import atomic_path
from nerfcore.store.file_arrays import FileArray
from nerfcore.store.scratch import ScratchFile

_HEADER, _MAGIC = struct.Struct("<3I4B"), 0x5053474E
_HALF_TURN = np.diag(
    [1.0, -1.0, -1.0, 1]
)  # between a PLY's axes and the format's right, up and back
_BYTES_AT_ONCE = 1 << 22
_GZIP = 31  # zlib's `wbits`


def open_spz(path: Path) -> SplatSource:
    """Version 2 or 3, in a PLY's axes."""
    return moved(_SpzFile(path), _HALF_TURN)


class _SpzFile(SplatSource):
    """Unpacked into scratch space."""

    def __init__(self, path: Path) -> None:
        content = ScratchFile()
        try:
            with gzip.open(path) as file:
                header = _HEADER.unpack(file.read(_HEADER.size))
                magic, self._version, count, degree, self._bits, flags, _ = header
                if magic != _MAGIC or self._version not in (2, 3) or degree > 3 or self._bits > 24:
                    raise ValueError(f"version {self._version}, degree {degree}")
                while piece := file.read(_BYTES_AT_ONCE):
                    content.append(np.frombuffer(piece, np.uint8))
            widths = _widths(self._version, (degree + 1) ** 2)
            if content.size < count * sum(widths):
                raise ValueError(f"it is too short for its {count} splats")
        except (OSError, EOFError, ValueError, zlib.error, struct.error) as error:
            raise InputError(
                path, f"is no whole .spz of version 2 or 3 ({error})", "Convert it to PLY"
            ) from error
        super().__init__(path, count, (degree + 1) ** 2, bool(flags & 1))
        self._properties = [
            FileArray(content, ("u1", (width,)), count, count * sum(widths[:number]))
            for number, width in enumerate(widths)
        ]
        self._leave_out_not_finite()

    def _take(self, stored: NDArray[np.intp]) -> SplatArrays:
        fixed, alphas, colors, scales, packed, higher = (p.take(stored) for p in self._properties)
        count = len(stored)
        unsigned = fixed.reshape(count, 3, 3) @ np.array([1, 1 << 8, 1 << 16])
        means = ((unsigned + 2**23) % 2**24 - 2**23) / 2**self._bits
        if self._version == 2:
            largest, others = np.full(count, 3), packed / 127.5 - 1
        else:
            words = packed.reshape(-1).view("<u4").astype(int)
            largest, fields = words >> 30, words[:, None] >> [20, 10, 0]
            others = (fields & 511) / 511 / np.sqrt(2) * np.where(fields & 512, -1, 1)
        xyzw = np.sqrt(np.maximum(1 - np.square(others).sum(axis=1), 0))[:, None].repeat(4, 1)
        np.put_along_axis(xyzw, OTHER_COMPONENTS[largest], others, 1)
        base = (colors[:, None] / 255 - 0.5) / 0.15
        harmonics = np.hstack([base, higher.reshape(count, self.coefficients - 1, 3) / 128 - 1])
        wxyz, logits = np.roll(xyzw, 1, axis=1), logit(alphas[:, 0] / 255)
        return decoded_splats(means, scales / 16 - 10, wxyz, logits, harmonics)


def write_spz(path: Path, source: SplatSource) -> None:
    """Version 3, from a PLY's axes. The properties are gathered in scratch space."""
    extent = max((float(abs(part.means).max(initial=1)) for part in source.parts()), default=1)
    bits = int(np.clip(np.floor(np.log2((2**23 - 1) / extent)), 0, 12))
    properties = [ScratchFile() for _ in _widths(3, source.coefficients)]
    for part in moved(source, _HALF_TURN).parts():
        for scratch, values in zip(properties, _encoded(part, bits), strict=True):
            scratch.append(values)
    degree = round(source.coefficients**0.5) - 1
    header = _HEADER.pack(_MAGIC, 3, source.count, degree, bits, source.antialiased, 0)
    compressor = zlib.compressobj(6, wbits=_GZIP)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(compressor.compress(header))
        for scratch in properties:
            content = FileArray(scratch, "u1", scratch.size)
            for start in range(0, content.count, _BYTES_AT_ONCE):
                file.write(compressor.compress(content.read(start, start + _BYTES_AT_ONCE).data))
        file.write(compressor.flush())


def _widths(version: int, coefficients: int) -> list[int]:
    """The bytes of a splat's position, opacity, colour, scales, rotation and higher harmonics."""
    return [9, 1, 3, 3, version + 1, 3 * (coefficients - 1)]


def _encoded(splats: SplatArrays, bits: int) -> list[NDArray[np.integer]]:
    count, coefficients, _ = splats.harmonics.shape
    fixed = np.rint(splats.means.astype(np.float64) * 2**bits).clip(-(2**23), 2**23 - 1)
    largest, others = smallest_three(np.roll(splats.unit_rotations(), -1, axis=1))  # xyzw
    fields = np.rint(511 * np.sqrt(2) * abs(others)).clip(0, 511).astype(int) + 512 * (others < 0)
    steps = np.where(np.arange(1, coefficients) < 4, 8, 16)[:, None]  # 5 bits, and then 4
    return [
        np.ascontiguousarray(fixed, "<i4").view(np.uint8).reshape(count, 3, 4)[..., :3],
        rounded_bytes(255 * expit(splats.opacity_logits)),
        rounded_bytes(255 * (0.15 * splats.harmonics[:, 0] + 0.5)),
        rounded_bytes(16 * (splats.log_scales + 10)),
        ((largest << 30) + fields @ [1 << 20, 1 << 10, 1]).astype("<u4"),
        rounded_bytes(steps * np.rint((128 * splats.harmonics[:, 1:] + 128) / steps)),
    ]
