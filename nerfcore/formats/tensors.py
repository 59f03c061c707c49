"""Tensors with a record and a checksum, as safetensors: loading one runs no code."""

import hashlib
import json
import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Record


def write_tensors(path: Path, tensors: dict[str, Tensor], record: Record) -> str:
    """Write the file, and return its checksum."""
    tensors = {name: _own_memory(value.detach().cpu()) for name, value in tensors.items()}
    checksum = _checksum(record, tensors)
    # One key, since safetensors writes several in an order that changes from run to run.
    metadata = {"nerfcore": json.dumps(record | {"sha256": checksum})}
    with atomic_path(path) as partial:
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            if number := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(number[1]), str(error)) from error
            raise
    return checksum


class TensorFile:
    """A file that has been checked, and is mapped into memory but not yet read into it."""

    def __init__(self, path: Path) -> None:
        """Raises ValueError if the file is not as it was written."""
        self.path = path
        try:
            with safe_open(path, framework="pt") as file:
                self.record: Record = json.loads(file.metadata()["nerfcore"])
                self._mapped = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            self.checksum: str = self.record.pop("sha256")
        except (SafetensorError, OSError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(str(error)) from error
        if self.checksum != _checksum(self.record, self._mapped):
            raise ValueError("its checksum fails")

    @property
    def rows(self) -> int:
        """The length of its first tensor."""
        return len(next(iter(self._mapped.values())))

    def read(self, prefix: str = "", rows: slice | None = None) -> dict[str, Tensor]:
        """The tensors whose names have the prefix, without it; or these rows of them."""
        return {
            name.removeprefix(prefix): (tensor if rows is None else tensor[rows]).clone()
            for name, tensor in self._mapped.items()
            if name.startswith(prefix)
        }


def _own_memory(tensor: Tensor) -> Tensor:
    """The tensor, copied if it is a view into a larger one, which safetensors refuses."""
    whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
    return tensor if whole else tensor.clone(memory_format=torch.contiguous_format)


def _checksum(record: Record, tensors: dict[str, Tensor]) -> str:
    hasher = hashlib.sha256(json.dumps(record).encode())
    for name, value in sorted(tensors.items()):
        hasher.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        if value.numel():
            hasher.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
