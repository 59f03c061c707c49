"""The compact formats of splats: .splat and .spz."""

import gzip
import logging
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from nerfcore.errors import InputError
from nerfcore.formats.splat_arrays import (
    MAX_LOGIT,
    SH_C0,
    SplatArrays,
    constant_harmonic,
    report_not_finite,
)
from nerfcore.store.atomic import write_bytes

log = logging.getLogger(__name__)

_SPLAT_RECORD = np.dtype(
    [("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quaternion", "u1", 4)]
)
_SPZ_HEADER, _SPZ_MAGIC = struct.Struct("<3I4B"), 0x5053474E
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])  # the components beside each


def read_splat(path: Path) -> SplatArrays:
    content = _content(path)
    if len(content) % _SPLAT_RECORD.itemsize or content.startswith(b"ply\n"):
        raise InputError(path, "is not made of 32-byte splats", "Export it again")
    records = np.frombuffer(content, _SPLAT_RECORD)
    rgba = records["rgba"] / 255
    with np.errstate(all="ignore"):
        scales, quats = np.log(np.maximum(records["scale"], 1e-30)), records["quaternion"] / 128 - 1
        base = constant_harmonic(rgba[:, None, :3])
        return _finite_splats(path, records["mean"], scales, quats, logit(rgba[:, 3]), base)


def write_splat(path: Path, splats: SplatArrays, antialiased: bool) -> None:
    """Without the higher harmonics. Large, opaque splats come first, since viewers stream it."""
    if antialiased:
        log.warning("%s cannot say that it is antialiased, so thin things will look thicker", path)
    records, opacity = np.empty(len(splats.means), _SPLAT_RECORD), expit(splats.opacity_logits)
    records["mean"], records["scale"] = splats.means, np.exp(splats.log_scales)
    rgb = 0.5 + np.float64(SH_C0) * splats.harmonics[:, 0]
    records["rgba"] = _bytes(255 * np.column_stack([rgb, opacity]))
    records["quaternion"] = _bytes(128 * _unit(splats.rotations) + 128)
    write_bytes(
        path, records[np.argsort(-opacity * records["scale"].prod(axis=1), kind="stable")].tobytes()
    )


def write_spz(path: Path, splats: SplatArrays, antialiased: bool) -> None:
    """Version 3. The caller rotates the splats into the format's axes."""
    count, coefficients, _ = splats.harmonics.shape
    extent = float(abs(splats.means).max(initial=1))
    bits = int(np.clip(np.floor(np.log2((2**23 - 1) / extent)), 0, 12))
    fixed = np.rint(splats.means.astype(np.float64) * 2**bits).clip(-(2**23), 2**23 - 1)
    quats = np.roll(_unit(splats.rotations), -1, axis=1)  # xyzw
    largest = abs(quats).argmax(axis=1)
    quats *= np.sign(np.take_along_axis(quats, largest[:, None], 1))
    others = np.take_along_axis(quats, _OTHERS[largest], 1)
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
    quats = np.sqrt(np.maximum(1 - np.square(others).sum(axis=1), 0))[:, None].repeat(4, 1)
    np.put_along_axis(quats, _OTHERS[largest], others, 1)
    base = (colors.reshape(count, 1, 3) / 255 - 0.5) / 0.15
    harmonics = np.concatenate([base, higher.reshape(count, widths[5] // 3, 3) / 128 - 1], axis=1)
    sizes, quats = scales.reshape(count, 3) / 16 - 10, np.roll(quats, 1, axis=1)
    return _finite_splats(path, means / 2**bits, sizes, quats, logit(alphas / 255), harmonics)


def _finite_splats(path: Path, *parts: NDArray[np.floating]) -> SplatArrays:
    """The splats with these parameters, less those that are not finite."""
    splats = SplatArrays(*(part.astype(np.float32) for part in parts))
    splats.opacity_logits.clip(-MAX_LOGIT, MAX_LOGIT, out=splats.opacity_logits)
    report_not_finite(path, finite := splats.finite())
    return SplatArrays(*(part[finite] for part in vars(splats).values()))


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
