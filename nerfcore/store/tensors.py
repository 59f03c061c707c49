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


def write_tensors(path: Path, tensors: dict[str, Tensor], record: Record) -> None:
    tensors = {name: _own_memory(value.detach().cpu()) for name, value in tensors.items()}
    # One key, since safetensors writes several in an order that changes from run to run.
    metadata = {"nerfcore": json.dumps(record | {"sha256": _checksum(record, tensors)})}
    with atomic_path(path) as partial:
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            if number := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(number[1]), str(error)) from error
            raise


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Record]:
    """Raises ValueError if the file is not as it was written."""
    try:
        with safe_open(path, framework="pt") as file:
            record = json.loads(file.metadata()["nerfcore"])
            # Cloned, because safetensors hands out views of the mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if record.pop("sha256") != _checksum(record, tensors):
            raise ValueError("its checksum fails")
    except (SafetensorError, OSError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(str(error)) from error
    return tensors, record


def _own_memory(tensor: Tensor) -> Tensor:
    """safetensors refuses views into a shared table."""
    whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
    return tensor if whole else tensor.clone(memory_format=torch.contiguous_format)


def _checksum(record: Record, tensors: dict[str, Tensor]) -> str:
    hasher = hashlib.sha256(json.dumps(record).encode())
    for name, value in sorted(tensors.items()):
        hasher.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        hasher.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
