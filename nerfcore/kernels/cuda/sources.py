"""The kernels' source files, and the folder in which what is made from them is kept."""

import hashlib
import logging
import os
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from nerfcore.kernels.constants import SOURCE_ROOT
from nerfcore.kernels.cuda.signatures import Signature, read_signatures

log = logging.getLogger(__name__)

CACHE_VARIABLE = "NERFCORE_KERNEL_CACHE"
_CHECKSUM_BYTES = 32


class Sources:
    def __init__(self, root: Path = SOURCE_ROOT) -> None:
        self.root = root
        self.files = sorted(self.root.glob("kernels/*.cu"))

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        return {kernel.name: kernel for file in self.files for kernel in read_signatures(file)}

    def key(self, files: list[Path], *context: object) -> str:
        """A cache key: the hash of these files, all headers and `context`."""
        headers = sorted([*self.root.glob("math/*.h"), *self.root.glob("kernels/*.cuh")])
        hasher = hashlib.sha256(repr(context).encode())
        for file in [*files, *headers]:
            hasher.update(file.read_bytes())
        return hasher.hexdigest()[:32]


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nerfcore/kernels"


def recall(name: str) -> bytes | None:
    """A cached file's content, or None if it is absent or damaged."""
    try:
        stored = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def keep(name: str, content: bytes) -> None:
    """Write a file to the cache. Ranks need no lock, since each renames a file of its own."""
    folder = cache_folder()
    partial = folder / f".{name}.{uuid.uuid4().hex}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content + hashlib.sha256(content).digest())
        partial.replace(folder / name)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        log.warning(
            "%s cannot be written (%s), so every job compiles its kernels: set %s to another",
            folder,
            error.strerror,
            CACHE_VARIABLE,
        )
