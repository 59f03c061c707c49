"""A run's checkpoint files: writing, pruning, and finding the newest sound one."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from nerfcore.formats.tensors import TensorFile, write_tensors
from nerfcore.store.atomic import remove
from nerfcore.store.records import Format, Record

log = logging.getLogger(__name__)

CHECKPOINT = Format("checkpoint", 1, "train")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    tensors: dict[str, torch.Tensor]
    record: Record


def saved_budget(folder: Path, identity: Record) -> tuple[int, Record] | None:
    """The step and the budget of the newest sound checkpoint whose identity includes this one."""
    wanted = json.loads(json.dumps(identity))
    for path in sorted(folder.glob("step-*.safetensors"), reverse=True):
        with suppress(ValueError):  # loading it will say so
            header = TensorFile(path).record
            CHECKPOINT.check_version(path, header["version"])
            if all(header["identity"].get(key) == value for key, value in wanted.items()):
                return header["step"], header["identity"]["budget"]
    return None


class Checkpoints:
    """Keeps the newest two made from `identity`: the settings and data that decide the result."""

    def __init__(self, folder: Path, identity: Record) -> None:
        self._folder = folder
        self._identity = json.loads(json.dumps(identity))
        self.newest: Path | None = None  # that is known to be sound

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:09d}.safetensors"

    def save(self, checkpoint: Checkpoint) -> None:
        path = self.path(checkpoint.step)
        header = {"step": checkpoint.step, "identity": self._identity, "record": checkpoint.record}
        write_tensors(path, checkpoint.tensors, CHECKPOINT.tagged(header))
        kept = path.name, (self.newest or path).name  # the names of their parts end in these
        for other in [*self._folder.glob("*step-*.safetensors"), *self._folder.glob(".*.partial")]:
            if not other.name.endswith(kept):
                remove(other)
        self.newest = path

    def load_newest(self) -> Checkpoint | None:
        for path in sorted(self._paths(), reverse=True):
            try:
                checkpoint = self._load(path)
            except ValueError as error:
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
        file = TensorFile(path)
        header = file.record
        CHECKPOINT.check_version(path, header["version"])
        if header["identity"] != self._identity:
            return None
        return Checkpoint(header["step"], self._tensors(file), header["record"])

    def _tensors(self, file: TensorFile) -> dict[str, torch.Tensor]:
        return file.read()
