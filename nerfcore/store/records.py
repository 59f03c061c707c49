"""JSON records, each of which names its format and that format's version."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nerfcore.errors import InputError, NewerFormat
from nerfcore.store.atomic import write_text

Record = dict[str, Any]
_CHECKSUM = "checksum"


@dataclass(frozen=True)
class Format:
    """One stored format. docs/outputs.md lists them all."""

    name: str
    version: int
    stage: str  # that writes it
    has_checksum: bool = False  # where no other record holds its digest

    def tagged(self, content: Record) -> Record:
        return {"format": f"nerfcore.{self.name}", "version": self.version, **content}

    def check_version(self, path: Path, version: int) -> None:
        if version > self.version:
            raise NewerFormat(
                path,
                f"has {self.name} format {version}, and this nerfcore reads up to {self.version}",
                "Upgrade nerfcore",
            )

    def write(self, path: Path, content: Record) -> None:
        record = self.tagged(content)
        if self.has_checksum:
            record[_CHECKSUM] = digest(json.loads(json.dumps(record)))  # as it will be read
        write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")

    def read(self, path: Path) -> Record:
        try:
            return self.checked(path, json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise self.missing(path) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self.damaged(path, str(error)) from error

    def checked(self, path: Path, record: Record) -> Record:
        name, version = record["format"], int(record["version"])
        if name != f"nerfcore.{self.name}":
            raise self.damaged(path, f"it holds {name}")
        self.check_version(path, version)
        # The first release wrote none.
        if self.has_checksum and _CHECKSUM in record and record.pop(_CHECKSUM) != digest(record):
            raise self.damaged(path, "it has changed since it was written")
        return record

    def missing(self, path: Path) -> InputError:
        return InputError(path, "no such file", f"Run `nerfcore {self.stage}` first")

    def damaged(self, path: Path, detail: str) -> InputError:
        return InputError(
            path,
            f"is not a whole {self.name} file ({detail})",
            f"Delete it and run the study, or `nerfcore {self.stage}`, again",
        )


def digest(content: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
