"""A run's checkpoints: safetensors files, with a record and a checksum in their metadata."""

import hashlib
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from nerfcore.store.atomic import atomic_path, remove
from nerfcore.store.records import Format, Record

log = logging.getLogger(__name__)

CHECKPOINT = Format("checkpoint", 1, "train")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    tensors: dict[str, torch.Tensor]
    record: Record


class Checkpoints:
    """Keeps the newest two made from `identity`: the settings and data that decide the result."""

    def __init__(self, folder: Path, identity: Record) -> None:
        self._folder = folder
        self._identity = json.loads(json.dumps(identity))
        self.newest: Path | None = None  # that is known to be sound

    def save(self, checkpoint: Checkpoint) -> None:
        tensors = {name: value.cpu().contiguous() for name, value in checkpoint.tensors.items()}
        header = json.dumps(
            CHECKPOINT.tagged(
                {"step": checkpoint.step, "identity": self._identity, "record": checkpoint.record}
            )
        )
        path = self._folder / f"step-{checkpoint.step:09d}.safetensors"
        with atomic_path(path) as partial:
            _save(tensors, partial, {"nerfcore": header, "sha256": _checksum(header, tensors)})
        for other in [*self._paths(), *self._folder.glob(".*.partial")]:
            if other not in (path, self.newest):
                remove(other)
        self.newest = path

    def load_newest(self) -> Checkpoint | None:
        for path in sorted(self._paths(), reverse=True):
            try:
                checkpoint = self._load(path)
            except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
                log.warning("%s is damaged (%s): going back to what came before it", path, error)
                continue
            if checkpoint is not None:
                self.newest = path
                return checkpoint
            log.info("%s is ignored: it was made with other settings or data", path)
        return None

    def _paths(self) -> list[Path]:
        return list(self._folder.glob("step-*.safetensors"))

    def _load(self, path: Path) -> Checkpoint | None:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata()
            # Cloned, because safetensors hands out views of the mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(metadata["nerfcore"], tensors) != metadata["sha256"]:
            raise ValueError("its checksum fails")
        header = json.loads(metadata["nerfcore"])
        CHECKPOINT.check_version(path, header["version"])
        if header["identity"] != self._identity:
            return None
        return Checkpoint(header["step"], tensors, header["record"])


def _save(tensors: dict[str, torch.Tensor], path: Path, metadata: dict[str, str]) -> None:
    try:
        save_file(tensors, path, metadata)
    except SafetensorError as error:
        if number := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(number[1]), str(error)) from error
        raise


def _checksum(header: str, tensors: dict[str, torch.Tensor]) -> str:
    hasher = hashlib.sha256(header.encode())
    for name, value in sorted(tensors.items()):
        hasher.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        hasher.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
