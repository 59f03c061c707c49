"""The constants of cuda_ext/math/constants.h, which is their only source.

They are read from the header and not from a native module, which a GPU's machine may lack.
"""

import re
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_INSTALLED = _PACKAGE / "_cuda_ext"
SOURCE_ROOT = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "cuda_ext"

_NUMBER = r"(-?[\d.]+(?:e-?\d+)?)f?"
_CONSTANT = re.compile(rf"constexpr (?:int|float) (k\w+) = {_NUMBER}(?: / {_NUMBER})?;")


def read_constants(header: Path) -> dict[str, float]:
    """By their names in the namespace `nc`, such as "kMinAlpha" and "splat::kMean"."""
    constants, scopes = {}, []
    for line in header.read_text().splitlines():
        if line.startswith("namespace"):
            scopes.append(line.split()[1])
        elif line.startswith("}"):
            scopes.pop()
        elif match := _CONSTANT.match(line):
            constants["::".join([*scopes[1:], match[1]])] = float(match[2]) / float(match[3] or 1)
        elif line and not line.startswith(("//", "#")):
            raise ValueError(f"{header}: `{line}` is not one literal, or a ratio of two")
    return constants


_CONSTANTS = read_constants(SOURCE_ROOT / "math/constants.h")


def real(name: str) -> float:
    return _CONSTANTS[name]


def integer(name: str) -> int:
    return int(_CONSTANTS[name])


def span(first: str, count: int) -> slice:
    """So many columns, from the one named `first` on."""
    return slice(integer(first), integer(first) + count)


def names_in(namespace: str) -> tuple[str, ...]:
    """Those of its constants, in lower case and without the k, in the order of their values."""
    prefix = f"{namespace}::k"
    names = sorted((name for name in _CONSTANTS if name.startswith(prefix)), key=real)
    return tuple(name.removeprefix(prefix).lower() for name in names)
