"""What a run's checkpoints were made from, read without torch or their tensors."""

import json
from contextlib import suppress
from pathlib import Path

from nerfcore.store.records import Record

_LONGEST_HEADER = 100_000_000  # bytes, as safetensors limits it


def newest_identity(folder: Path) -> Record | None:
    """A safetensors file begins with the length of its JSON header, in 8 bytes."""
    for path in sorted(folder.glob("step-*.safetensors"), reverse=True):
        with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)
            header = json.loads(file.read(length))
            identity: Record = json.loads(header["__metadata__"]["nerfcore"])["identity"]
            return identity
    return None
