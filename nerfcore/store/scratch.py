"""Scratch space for what is too large for memory. Its files are nameless, so none is left."""

import os
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from nerfcore.errors import InputError
from nerfcore.store.file_arrays import OpenFile

_ON_DISK = Path("/var/tmp")  # even where /tmp is memory
_PAGE_ITEMS = 1 << 14


def is_memory(folder: Path) -> bool:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda m: len(m.mountpoint)).fstype == "tmpfs"


@cache
def _on_disk(folder: Path) -> Path:
    return _ON_DISK if is_memory(folder) and os.access(_ON_DISK, os.W_OK) else folder


class ScratchFile(OpenFile):
    """Under TMPDIR, unless that is memory."""

    def __init__(self) -> None:
        self.path = _on_disk(Path(tempfile.gettempdir()))
        try:
            file = tempfile.TemporaryFile(buffering=0, dir=self.path)  # noqa: SIM115
        except OSError as error:
            raise self._unwritable(error) from None
        super().__init__(file, self.path)

    def write(self, array: NDArray[Any], offset: int) -> None:
        left = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        while left:
            try:
                size = os.pwrite(self._file.fileno(), left, offset)
            except OSError as error:
                raise self._unwritable(error) from None
            left, offset = left[size:], offset + size

    def append(self, array: NDArray[Any]) -> None:
        self.write(array, self.size)

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            self.path,
            f"cannot hold a scratch copy of the model ({error.strerror})",
            "Free some space, or set TMPDIR to a larger disk",
        )


class ScratchArrays:
    """Arrays of one type that all grow, in pages of one scratch file. Threads may read at once."""

    def __init__(self, arrays: int, dtype: DTypeLike) -> None:
        self._file, self._dtype = ScratchFile(), np.dtype(dtype)
        self._pages: list[list[int]] = [[] for _ in range(arrays)]
        self._used_pages = 0
        self.lengths = [0] * arrays

    def add_array(self) -> int:
        """Returns its number."""
        self._pages.append([])
        self.lengths.append(0)
        return len(self.lengths) - 1

    def append(self, array: int, items: NDArray[Any]) -> None:
        start, pages = self.lengths[array], self._pages[array]
        self.lengths[array] += len(items)
        while len(pages) * _PAGE_ITEMS < self.lengths[array]:
            pages.append(self._used_pages)
            self._used_pages += 1
        self.write(array, start, items)

    def distribute(self, arrays: NDArray[np.intp], items: NDArray[Any]) -> None:
        """Append each item to the array that is named for it, in order."""
        ordered = items.take(np.argsort(arrays, kind="stable"), axis=0)
        for array, own in enumerate(np.split(ordered, np.bincount(arrays).cumsum()[:-1])):
            if len(own):
                self.append(array, own)

    def write(self, array: int, start: int, items: NDArray[Any]) -> None:
        for piece, offset in self._pieces(array, start, len(items)):
            self._file.write(items[piece], offset)

    def read(self, array: int, start: int = 0, count: int | None = None) -> NDArray[Any]:
        left = self.lengths[array] - start
        items = np.empty(left if count is None else min(count, left), self._dtype)
        for piece, offset in self._pieces(array, start, len(items)):
            self._file.read_into(items[piece], offset)
        return items

    def _pieces(self, array: int, start: int, count: int) -> Iterator[tuple[slice, int]]:
        """For each page that a range touches: its share of the range, and that share's offset."""
        done = 0
        while done < count:
            page, within = divmod(start + done, _PAGE_ITEMS)
            size = min(count - done, _PAGE_ITEMS - within)
            first = self._pages[array][page] * _PAGE_ITEMS + within
            yield slice(done, done + size), first * self._dtype.itemsize
            done += size
