"""The vertices of any PLY file, text or binary."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nerfcore.errors import InputError
from nerfcore.store.atomic import write_bytes

_MAX_HEADER_BYTES = 1 << 16
_TYPES = {
    **dict.fromkeys(("char", "int8"), "i1"),
    **dict.fromkeys(("uchar", "uint8"), "u1"),
    **dict.fromkeys(("short", "int16"), "i2"),
    **dict.fromkeys(("ushort", "uint16"), "u2"),
    **dict.fromkeys(("int", "int32"), "i4"),
    **dict.fromkeys(("uint", "uint32"), "u4"),
    **dict.fromkeys(("float", "float32"), "f4"),
    **dict.fromkeys(("double", "float64"), "f8"),
}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


def read_vertices(path: Path, needed: tuple[str, ...]) -> NDArray[Any]:
    """A structured array, with a field for each property."""
    try:
        vertices = _vertices(path)
        if lacking := [name for name in needed if name not in (vertices.dtype.names or ())]:
            raise ValueError(f"its vertices have no `{lacking[0]}`")
        return vertices
    except (OSError, ValueError, OverflowError) as error:
        detail = getattr(error, "strerror", None) or error
        raise InputError(path, f"cannot be read as PLY ({detail})", "Export it again") from error


def read_point_cloud(path: Path) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """The finite positions, and their colours: grey if there are none."""
    vertices = read_vertices(path, ("x", "y", "z"))
    colors = np.full((len(vertices), 3), 128.0)
    with np.errstate(all="ignore"):
        positions = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)
        for channel, name in enumerate(("red", "green", "blue")):
            if name in (vertices.dtype.names or ()):
                kind = vertices.dtype[name]
                full = {"u2": 65535, "f4": 1, "f8": 1}.get(kind.str[1:], 255)
                full = 255 if full == 1 and vertices[name].max(initial=0) > 1.5 else full
                colors[:, channel] = np.nan_to_num(vertices[name] * (255 / full)).clip(0, 255)
    finite = np.isfinite(positions).all(axis=1)
    return positions[finite], np.rint(colors[finite]).astype(np.uint8)


def write_point_cloud(
    path: Path, positions: NDArray[np.float64], colors: NDArray[np.uint8]
) -> None:
    """In doubles only where floats would lose a millimetre."""
    number = "double" if abs(positions).max(initial=0) > 1e4 else "float"
    rows = np.empty(len(positions), [("xyz", f"<{_TYPES[number]}", 3), ("rgb", "u1", 3)])
    rows["xyz"], rows["rgb"] = positions, colors
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [f"property {number} {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    write_bytes(path, "\n".join([*header, "end_header\n"]).encode() + rows.tobytes())


def _vertices(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        header = re.match(rb"(?s)ply\r?\n(.*?)end_header\r?\n", file.read(_MAX_HEADER_BYTES))
        if not header:
            raise ValueError("it has no whole header")
        encoding, count, kind = _layout(header[1].decode(errors="replace"))
        room = path.stat().st_size - header.end()
        if count * (2 * len(kind.names or ()) - 1 if encoding == "ascii" else kind.itemsize) > room:
            raise ValueError(f"it is too short for its {count} vertices")
        file.seek(header.end())
        if encoding != "ascii":
            return np.fromfile(file, kind, count)
        lines = [line for line in islice(file, count) if line.strip()]
        if len(lines) < count or (lines and not lines[-1].endswith(b"\n")):
            raise ValueError(f"it is too short for its {count} vertices")
        return np.loadtxt(lines, kind, comments=None, ndmin=1) if count else np.empty(0, kind)


def _layout(header: str) -> tuple[str, int, np.dtype[Any]]:
    encoding = re.search(r"^format (\w+)", header, re.MULTILINE)
    elements = re.split(r"^element +", header, flags=re.MULTILINE)[1:]
    count = re.match(r"vertex +(\d+)\s", elements[0]) if elements else None
    if not encoding or encoding[1] not in _ORDERS or not count:
        raise ValueError("it does not start with plain vertices; if it is compressed, convert it")
    lines = [line.split() for line in elements[0].splitlines() if line.startswith("property")]
    if not lines or any(len(words) != 3 or words[1] not in _TYPES for words in lines):
        raise ValueError("its vertices have properties that are no plain numbers")
    order = _ORDERS[encoding[1]]
    return (
        encoding[1],
        int(count[1]),
        np.dtype([(name, order + _TYPES[kind]) for _, kind, name in lines]),
    )
