"""The header and the vertices of any PLY file, text or binary."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nerfcore.errors import InputError
from nerfcore.store.file_arrays import FileArray, open_file
from nerfcore.store.scratch import ScratchFile

_MAX_HEADER_BYTES = 1 << 16
_LINES_AT_ONCE = 1 << 14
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
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass(frozen=True)
class Header:
    comments: tuple[str, ...]
    is_text: bool
    count: int  # of vertices
    vertex: np.dtype[Any]  # structured, with a field for each property
    size: int  # in bytes

    @property
    def properties(self) -> tuple[str, ...]:
        return self.vertex.names or ()


def read_header(path: Path) -> Header:
    with _explained(path), path.open("rb") as file:
        found = re.match(rb"(?s)ply\r?\n(.*?)end_header\r?\n", file.read(_MAX_HEADER_BYTES))
        if not found:
            raise ValueError("it has no whole header")
        text = found[1].decode(errors="replace")
        if re.search(r"^property \w+ packed_position\s", text, re.MULTILINE):
            raise InputError(
                path, "is a compressed PLY", "Convert it to a plain one, as splat-transform does"
            )
        encoding = re.search(r"^format (\w+)", text, re.MULTILINE)
        elements = re.split(r"^element +", text, flags=re.MULTILINE)[1:]
        count = re.match(r"vertex +(\d+)\s", elements[0]) if elements else None
        if not encoding or encoding[1] not in _BYTE_ORDERS or not count:
            raise ValueError("it does not start with plain vertices")
        lines = [line.split() for line in elements[0].splitlines() if line.startswith("property")]
        if not lines or any(len(words) != 3 or words[1] not in _TYPES for words in lines):
            raise ValueError("its vertices have properties that are no plain numbers")
        order = _BYTE_ORDERS[encoding[1]]
        return Header(
            comments=tuple(re.findall(r"^comment +(.*?)\s*$", text, re.MULTILINE)),
            is_text=encoding[1] == "ascii",
            count=int(count[1]),
            vertex=np.dtype([(name, order + _TYPES[kind]) for _, kind, name in lines]),
            size=found.end(),
        )


def open_vertices(path: Path, header: Header, needed: tuple[str, ...]) -> FileArray:
    """A structured array. A text file is first converted, in scratch space."""
    count, vertex = header.count, header.vertex
    too_short = ValueError(f"it is too short for its {count} vertices")
    with _explained(path), path.open("rb") as file:
        if lacking := [name for name in needed if name not in header.properties]:
            raise ValueError(f"its vertices have no `{lacking[0]}`")
        least = 2 * len(header.properties) - 1 if header.is_text else vertex.itemsize
        if header.size + count * least > path.stat().st_size:
            raise too_short
        if not header.is_text:
            return FileArray(open_file(path), vertex, count, header.size)
        file.seek(header.size)
        converted = ScratchFile()
        for start in range(0, count, _LINES_AT_ONCE):
            wanted = min(_LINES_AT_ONCE, count - start)
            lines = [line for line in islice(file, wanted) if line.strip()]
            if len(lines) < wanted or not lines[-1].endswith(b"\n"):
                raise too_short
            converted.append(np.loadtxt(lines, vertex, comments=None, ndmin=1))
        return FileArray(converted, vertex, count)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, OverflowError) as error:
        detail = getattr(error, "strerror", None) or error
        raise InputError(
            path, f"cannot be read as PLY ({detail})", "Make or export it again"
        ) from error
