"""File names with braces, which Snakemake would read as wildcards even in a function's result."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nerfcore.store.records import digest

Names = str | Path | Iterable[str | Path]

_WILDCARDS = {"}": "close", "{": "open"}
_SPECIAL = re.compile("[{}]")


def as_pattern(name: str) -> str:
    """A regular expression that is safe inside a wildcard."""
    return re.sub(r"\\?([{}])", lambda sign: rf"\x{ord(sign[1]):x}", re.escape(name))


class Braces:
    def __init__(self, folder: Path) -> None:
        # The rule that makes an alias gets these signs as wildcards, from the alias's own name.
        signs = "".join(f"{{{name},{as_pattern(sign)}}}" for sign, name in _WILDCARDS.items())
        self.alias = folder / ("{key,[0-9a-f]+}" + signs)
        self._folder = folder
        self._aliased: dict[str, str] = {}

    def literal(self, names: Callable[[Any], Names]) -> Callable[[Any], list[str]]:
        """Wrap an input function, so that braces in the names that it returns stay braces."""

        def inputs(wildcards: Any) -> list[str]:
            found = names(wildcards)
            found = [found] if isinstance(found, str | Path) else found
            return [self._escaped(str(name), wildcards) for name in found]

        return inputs

    def behind_alias(self, wildcards: Any) -> str:
        return _SPECIAL.sub(lambda sign: f"{{{_WILDCARDS[sign[0]]}}}", self._aliased[wildcards.key])

    def _escaped(self, name: str, wildcards: Any) -> str:
        if not _SPECIAL.search(name):
            return name
        own = {value: f"{{{key}}}" for key, value in wildcards.items() if _SPECIAL.search(value)}
        if all(part in own or not _SPECIAL.search(part) for part in name.split("/")):
            return "/".join(own.get(part, part) for part in name.split("/"))
        self._aliased[key := digest(name)] = name
        return f"{self._folder}/{key}{''.join(_WILDCARDS)}"
