"""A list that lies in scratch space, and is read an item at a time."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from nerfcore.store.scratch import ScratchFile

T = TypeVar("T")


class Spool(Generic[T]):
    """The contents of the items' arrays go to the file. What little else they hold stays here."""

    def __init__(self, items: Iterable[T]) -> None:
        self._file = ScratchFile()
        self._items: list[tuple[bytes, list[int]]] = []
        for item in items:
            buffers: list[pickle.PickleBuffer] = []
            rest = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
            arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
            for array in arrays:
                self._file.append(array)
            self._items.append((rest, [len(array) for array in arrays]))

    def __iter__(self) -> Iterator[T]:
        offset = 0
        for rest, sizes in self._items:
            arrays = [np.empty(size, np.uint8) for size in sizes]
            for array in arrays:
                self._file.read_into(array, offset)
                offset += len(array)
            yield pickle.loads(rest, buffers=arrays)
