"""Arrays that lie in a file, and are read a range at a time.

Nothing is mapped into memory: mapped pages that have been touched count as the process's own.
"""

import os
from pathlib import Path
from typing import IO, Any
from weakref import finalize

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nerfcore.errors import InputError


class OpenFile:
    """Stays the same file if another replaces it. Threads may share it."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self.path = file, path
        finalize(self, file.close)

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read_into(self, array: NDArray[Any], offset: int) -> None:
        wanted = array.reshape(-1).view(np.uint8).data
        while wanted:
            try:
                size = os.preadv(self._file.fileno(), [wanted], offset)
            except OSError as error:
                raise _unreadable(self.path, error.strerror) from None
            if not size:
                raise _unreadable(self.path, "it became shorter while it was being read")
            wanted, offset = wanted[size:], offset + size


def open_file(path: Path) -> OpenFile:
    try:
        return OpenFile(path.open("rb", buffering=0), path)
    except OSError as error:
        raise _unreadable(path, error.strerror) from None


class FileArray:
    """`count` items of one type, from `offset` bytes on."""

    def __init__(self, file: OpenFile, dtype: DTypeLike, count: int, offset: int = 0) -> None:
        self._file, self._dtype, self.count, self._offset = file, np.dtype(dtype), count, offset

    def read(self, start: int, stop: int) -> NDArray[Any]:
        items = np.empty(min(stop, self.count) - start, self._dtype)
        self._file.read_into(items, self._offset + start * self._dtype.itemsize)
        return items

    def take(self, indices: NDArray[np.intp]) -> NDArray[Any]:
        """This reads all that lies between them, so they should be close together."""
        if not len(indices):
            return self.read(0, 0)
        first = int(indices.min())
        items = self.read(first, int(indices.max()) + 1)
        return items if (np.diff(indices) == 1).all() else items.take(indices - first, axis=0)


def _unreadable(path: Path, detail: str | None) -> InputError:
    return InputError(path, f"cannot be read ({detail})", "Check the path")
