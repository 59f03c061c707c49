"""Stamps: a stage's settings and its inputs' identity, as a file that is an input of its rule.

Snakemake's own record of parameters lives in the working directory and goes blind when the outputs
move. Stamps live with the outputs, and are rewritten only on change, so that file times suffice.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import IO

from nerfcore.errors import InputError
from nerfcore.store.records import Record
from nerfcore.store.results import STAMP


class Stamps:
    def __init__(self) -> None:
        self._changed: dict[Path, Record] = {}

    def input(self, path: Path, content: Record) -> str:
        """The file for the rule to depend on.

        Planning writes nothing under the output, so that a dry run changes nothing. Until
        `write_changed`, a file that is newer than any output stands in for a changed stamp.
        """
        try:
            if STAMP.read(path) == STAMP.tagged(content):
                return str(path)
        except InputError:
            pass
        self._changed[path] = content
        return self.stand_in

    @property
    def stand_in(self) -> str:
        return self._stand_in.name

    def write_changed(self) -> None:
        for path, content in self._changed.items():
            STAMP.write(path, content)

    @cached_property
    def _stand_in(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(prefix="nerfcore-changed-")
