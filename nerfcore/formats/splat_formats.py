"""Splats in other tools' files: any 3DGS PLY, .splat and .spz."""

import gzip
import logging
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from nerfcore.errors import InputError
from nerfcore.formats.ply import SplatArrays
from nerfcore.formats.point_cloud import read_vertices
from nerfcore.store.atomic import write_bytes

log = logging.getLogger(__name__)

_CONSTANT_HARMONIC = 0.5 / np.sqrt(np.pi)
_SPLAT_ROW = np.dtype(
    [("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("turn", "u1", 4)]
)
_SPZ_HEADER, _SPZ_MAGIC = struct.Struct("<3I4B"), 0x5053474E
_SUREST = 20  # opacity logit
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])  # of each component


def read_any_ply(path: Path) -> SplatArrays:
    """With its properties in any order, and with or without normals."""
    groups = [
        ("x", "y", "z"),
        *([f"{stem}_{i}" for i in range(n)] for stem, n in (("scale", 3), ("rot", 4), ("f_dc", 3))),
    ]
    vertices = read_vertices(path, ("opacity", *(name for group in groups for name in group)))
    names = vertices.dtype.names or ()
    rest = [f"f_rest_{i}" for i in range(sum(name.startswith("f_rest_") for name in names))]
    if len(rest) not in (0, 9, 24, 45) or not set(rest) <= set(names):
        raise InputError(
            path, f"has {len(rest)} higher harmonics, which is no whole degree", "Export it again"
        )
    with np.errstate(all="ignore"):
        means, scales, turns, base = (
            np.column_stack([vertices[n] for n in group]) for group in groups
        )
        higher = np.column_stack([means[:, :0], *(vertices[name] for name in rest)])
        higher = higher.reshape(len(means), 3, len(rest) // 3).transpose(0, 2, 1)
        harmonics = np.concatenate([base[:, None], higher], axis=1)
        return _sound(path, means, scales, turns, vertices["opacity"], harmonics)


def read_splat(path: Path) -> SplatArrays:
    content = _content(path)
    if len(content) % _SPLAT_ROW.itemsize or content.startswith(b"ply\n"):
        raise InputError(path, "is not made of 32-byte splats", "Export it again")
    rows = np.frombuffer(content, _SPLAT_ROW)
    rgba = rows["rgba"] / 255
    with np.errstate(all="ignore"):
        scales, turns = np.log(np.maximum(rows["scale"], 1e-30)), rows["turn"] / 128 - 1
        base = (rgba[:, None, :3] - 0.5) / _CONSTANT_HARMONIC
        return _sound(path, rows["mean"], scales, turns, logit(rgba[:, 3]), base)


def write_splat(path: Path, splats: SplatArrays, antialiased: bool) -> None:
    """It has no harmonics. Viewers stream it, so what shows most comes first."""
    if antialiased:
        log.warning("%s cannot say that it is antialiased, so thin things will look thicker", path)
    rows, opacity = np.empty(len(splats.means), _SPLAT_ROW), expit(splats.opacity_logits)
    rows["mean"], rows["scale"] = splats.means, np.exp(splats.log_scales)
    rgb = 0.5 + _CONSTANT_HARMONIC * splats.harmonics[:, 0]
    rows["rgba"] = _bytes(255 * np.column_stack([rgb, opacity]))
    rows["turn"] = _bytes(128 * _unit(splats.rotations) + 128)
    write_bytes(
        path, rows[np.argsort(-opacity * rows["scale"].prod(axis=1), kind="stable")].tobytes()
    )


def write_spz(path: Path, splats: SplatArrays, antialiased: bool) -> None:
    """Version 3, in the axes that it is given."""
    count, coefficients, _ = splats.harmonics.shape
    reach = float(abs(splats.means).max(initial=1))
    bits = int(np.clip(np.floor(np.log2((2**23 - 1) / reach)), 0, 12))
    fixed = np.rint(splats.means.astype(np.float64) * 2**bits).clip(-(2**23), 2**23 - 1)
    turns = np.roll(_unit(splats.rotations), -1, axis=1)  # xyzw
    largest = abs(turns).argmax(axis=1)
    turns *= np.sign(np.take_along_axis(turns, largest[:, None], 1))
    others = np.take_along_axis(turns, _OTHERS[largest], 1)
    fields = np.rint(511 * np.sqrt(2) * abs(others)).clip(0, 511).astype(int) + 512 * (others < 0)
    steps = np.where(np.arange(1, coefficients) < 4, 8, 16)[:, None]  # 5 bits, and then 4
    arrays = [
        np.ascontiguousarray(fixed, "<i4").view(np.uint8).reshape(count, 3, 4)[..., :3],
        _bytes(255 * expit(splats.opacity_logits)),
        _bytes(255 * (0.15 * splats.harmonics[:, 0] + 0.5)),
        _bytes(16 * (splats.log_scales + 10)),
        ((largest << 30) + fields @ [1 << 20, 1 << 10, 1]).astype("<u4"),
        _bytes(steps * np.rint((128 * splats.harmonics[:, 1:] + 128) / steps)),
    ]
    header = _SPZ_HEADER.pack(
        _SPZ_MAGIC, 3, count, round(coefficients**0.5) - 1, bits, antialiased, 0
    )
    write_bytes(path, gzip.compress(header + b"".join(a.tobytes() for a in arrays), 6, mtime=0))


def is_antialiased_spz(path: Path) -> bool:
    with gzip.open(path) as file:
        return bool(_SPZ_HEADER.unpack(file.read(_SPZ_HEADER.size))[5] & 1)


def read_spz(path: Path) -> SplatArrays:
    try:
        content = gzip.decompress(_content(path))
        magic, version, count, degree, bits, *_ = _SPZ_HEADER.unpack_from(content)
        if magic != _SPZ_MAGIC or version not in (2, 3) or degree > 3 or bits > 24:
            raise ValueError(f"version {version}, degree {degree}")
        widths = np.array([9, 1, 3, 3, version + 1, 3 * degree * (degree + 2)])
        data = np.frombuffer(content, np.uint8, count * widths.sum(), _SPZ_HEADER.size)
    except (OSError, EOFError, ValueError, zlib.error, struct.error) as error:
        raise InputError(
            path, f"is no whole .spz of version 2 or 3 ({error})", "Convert it to PLY"
        ) from error
    fixed, alphas, colors, scales, packed, higher = np.split(data, count * widths.cumsum()[:-1])
    means = (fixed.reshape(count, 3, 3) @ np.array([1, 1 << 8, 1 << 16]) + 2**23) % 2**24 - 2**23
    if version == 2:
        largest, others = np.full(count, 3), packed.reshape(count, 3) / 127.5 - 1
    else:
        words = np.frombuffer(packed.tobytes(), "<u4").astype(int)
        largest, fields = words >> 30, words[:, None] >> [20, 10, 0]
        others = (fields & 511) / 511 / np.sqrt(2) * np.where(fields & 512, -1, 1)
    turns = np.sqrt(np.maximum(1 - np.square(others).sum(axis=1), 0))[:, None].repeat(4, 1)
    np.put_along_axis(turns, _OTHERS[largest], others, 1)
    base = (colors.reshape(count, 1, 3) / 255 - 0.5) / 0.15
    harmonics = np.concatenate([base, higher.reshape(count, widths[5] // 3, 3) / 128 - 1], axis=1)
    sizes, turns = scales.reshape(count, 3) / 16 - 10, np.roll(turns, 1, axis=1)
    return _sound(path, means / 2**bits, sizes, turns, logit(alphas / 255), harmonics)


def _sound(path: Path, *parts: NDArray[np.floating]) -> SplatArrays:
    means, scales, turns, opacity, harmonics = (part.astype(np.float32) for part in parts)
    opacity = opacity.clip(-_SUREST, _SUREST)
    kept = np.isfinite(np.column_stack([means, scales, turns, opacity, harmonics.sum(axis=1)])).all(
        1
    )
    if not kept.all():
        log.warning("%s: %d splats are not finite, and are left out", path, (~kept).sum())
    if not kept.any():
        raise InputError(path, "holds no splat", "Name another")
    return SplatArrays(*(part[kept] for part in (means, scales, turns, opacity, harmonics)))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path") from None


def _unit(quaternions: NDArray[np.float32]) -> NDArray[np.float64]:
    lengths = np.linalg.norm(quaternions.astype(np.float64), axis=1, keepdims=True)
    return np.where(lengths > 1e-12, quaternions / lengths.clip(min=1e-12), [1.0, 0, 0, 0])


def _bytes(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.asarray(np.rint(values).clip(0, 255), np.uint8)
