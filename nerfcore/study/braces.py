"""File names with braces, which Snakemake would read as wildcards even in a function's result."""

import re
from pathlib import Path
from typing import Any

from nerfcore.store.records import digest

_WILDCARDS = {"}": "close", "{": "open"}
_SPECIAL = re.compile("[{}]")


def as_pattern(name: str) -> str:
    """A regular expression that is safe inside a wildcard."""
    return re.sub(r"\\?([{}])", lambda sign: rf"\x{ord(sign[1]):x}", re.escape(name))


def alias_pattern(folder: Path) -> Path:
    """The rule that makes an alias gets the two signs as wildcards, from the alias's own name."""
    signs = "".join(f"{{{name},{as_pattern(sign)}}}" for sign, name in _WILDCARDS.items())
    return folder / ("{key,[0-9a-f]+}" + signs)


class Braces:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._aliased: dict[str, str] = {}

    def behind_alias(self, wildcards: Any) -> tuple[str, str]:
        """The name, and how the alias's rule must spell it."""
        name = self._aliased[wildcards.key]
        return name, _SPECIAL.sub(lambda sign: f"{{{_WILDCARDS[sign[0]]}}}", name)

    def escaped(self, name: str, wildcards: Any) -> str:
        """For an input function to return: by the job's own wildcards, or else by an alias."""
        if not _SPECIAL.search(name):
            return name
        own = {value: f"{{{key}}}" for key, value in wildcards.items() if _SPECIAL.search(value)}
        if all(part in own or not _SPECIAL.search(part) for part in name.split("/")):
            return "/".join(own.get(part, part) for part in name.split("/"))
        self._aliased[key := digest(name)] = name
        return f"{self._folder}/{key}{''.join(_WILDCARDS)}"
