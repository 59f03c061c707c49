"""File names with braces, which Snakemake would read as wildcards even in a function's result."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nerfcore.store.records import digest

Names = str | Path | Iterable[str | Path]


class Braces:
    def __init__(self, folder: Path) -> None:
        # The rule that makes an alias gets its braces as wildcards, from the alias's own name.
        self.alias = folder / "{key,[0-9a-f]+}{close,\\x7d}{open,\\x7b}"
        self._folder = folder
        self._aliased: dict[str, str] = {}

    def literal(self, names: Callable[[Any], Names]) -> Callable[[Any], list[str]]:
        """For an input function."""

        def inputs(wildcards: Any) -> list[str]:
            found = names(wildcards)
            found = [found] if isinstance(found, str | Path) else found
            return [self._escaped(str(name), wildcards) for name in found]

        return inputs

    def behind_alias(self, wildcards: Any) -> str:
        name = self._aliased[wildcards.key]
        return re.sub("[{}]", lambda brace: "{open}" if brace[0] == "{" else "{close}", name)

    def _escaped(self, name: str, wildcards: Any) -> str:
        if "{" not in name:
            return name
        own = {value: f"{{{key}}}" for key, value in wildcards.items() if "{" in value}
        if all(part in own or "{" not in part for part in name.split("/")):
            return "/".join(own.get(part, part) for part in name.split("/"))
        self._aliased[key := digest(name)] = name
        return f"{self._folder}/{key}}}{{"
