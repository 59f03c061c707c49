"""Each kernel's parameters, read from its source, and the packing of arguments to match them.

A GPU takes any bytes for any parameter, so this is the only place where a wrong one can be caught.
"""

import ctypes
import math
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels.constants import SOURCE_ROOT, integer

_KERNEL = re.compile(r"NC_(?:LARGE_|MEDIUM_)?KERNEL\((\d+)\)\s+(\w+)\(([^)]*)\)")
_PARAMETER = re.compile(r"\s*(?:const )?(\w+)(\*?) (\w+)\s*")
_MEMBERS = r"\nstruct {} {{\n((?:  \w+ [\w\[\], ]+;.*\n)+)"  # its lines of data, which come first

_POINTEES = {  # the tensor's type, and its alignment in bytes
    "float": (torch.float32, 4),
    "float2": (torch.float32, 8),
    "float4": (torch.float32, 16),
    "u8": (torch.uint8, 1),
    "short": (torch.int16, 2),
    "int": (torch.int32, 4),
    "i64": (torch.int64, 8),
    "u64": (torch.int64, 8),
    "Span": (torch.int32, 8),
}
_NUMBERS = {"float": "f", "int": "i", "unsigned": "I", "i64": "q"}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    is_pointer: bool

    @property
    def format(self) -> str:
        return "P" if self.is_pointer else _format_of(self.type)


@dataclass(frozen=True)
class Signature:
    name: str
    file: Path
    block: int  # threads
    parameters: tuple[Parameter, ...]


def read_signatures(file: Path) -> list[Signature]:
    def parameter(text: str) -> Parameter:
        if not (match := _PARAMETER.fullmatch(text)):
            raise ValueError(f"{file}: write `{text.strip()}` as `type name` or `type* name`")
        return Parameter(match[3], match[1], bool(match[2]))

    return [
        Signature(name, file, int(block), tuple(map(parameter, parameters.split(","))))
        for block, name, parameters in _KERNEL.findall(file.read_text())
    ]


@cache
def _format_of(kind: str) -> str:
    """The `struct` format of a number, or of a struct as the sources declare it."""
    if kind in _NUMBERS:
        return _NUMBERS[kind]
    files = [*SOURCE_ROOT.glob("math/*.h"), *SOURCE_ROOT.glob("kernels/*.cu*")]
    (lines,) = re.findall(_MEMBERS.format(kind), "".join(file.read_text() for file in files))
    formats = []
    for member_kind, members in re.findall(r"^  (\w+) ([^;]+);", lines, re.MULTILINE):
        for member in members.split(","):
            sizes = re.findall(r"\[(\w+)\]", member)
            count = math.prod(int(n) if n.isdigit() else integer(f"gpu::{n}") for n in sizes)
            formats.append(count * _format_of(member_kind))
    return "".join(formats)


class Arguments:
    """One kernel's arguments in memory, as the driver takes them: an array of their addresses."""

    def __init__(self, signature: Signature, device: torch.device) -> None:
        self.signature, self._device = signature, device
        self._expected = [_expected(parameter) for parameter in signature.parameters]
        formats = [f"{parameter.format}0q" for parameter in signature.parameters]
        self._layout = struct.Struct("".join(formats))
        self._values = ctypes.create_string_buffer(self._layout.size)
        offsets = (struct.calcsize("".join(formats[:i])) for i in range(len(formats)))
        start = ctypes.addressof(self._values)
        self._addresses = (ctypes.c_void_p * len(formats))(*(start + at for at in offsets))
        self.address = ctypes.addressof(self._addresses)
        self.sizes = [struct.calcsize(parameter.format) for parameter in signature.parameters]

    def fill(self, given: Sequence[Any], address_of: Callable[[Tensor], int]) -> None:
        """Runs for every launch, so it is one flat loop."""
        numbers: list[Any] = []
        device = self._device
        for (dtype, alignment, is_struct, name), value in zip(self._expected, given, strict=True):
            if is_struct:
                numbers += value  # given as a flat sequence of its numbers
            elif dtype is None:
                numbers.append(value)
            elif value is None:
                numbers.append(0)
            elif (
                value.dtype is dtype
                and value.device == device
                and value.is_contiguous()
                and not (address := address_of(value)) % alignment
            ):
                numbers.append(address)
            else:
                raise TypeError(
                    f"`{name}` of the kernel {self.signature.name} must be {dtype} on "
                    f"{device}, contiguous and aligned to {alignment} bytes; it is "
                    f"{value.dtype} on {value.device}, with the strides {value.stride()}"
                )
        self._layout.pack_into(self._values, 0, *numbers)  # refuses an integer that overflows


def _expected(parameter: Parameter) -> tuple[torch.dtype | None, int, bool, str]:
    """A tensor's type, or None for a value; its alignment; whether it is a struct; its name."""
    if parameter.is_pointer:
        return *_POINTEES[parameter.type], False, parameter.name
    return None, 0, parameter.type not in _NUMBERS, parameter.name
