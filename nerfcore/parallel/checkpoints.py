"""Checkpoints of many ranks, which any other number of ranks can resume."""

from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import torch

from nerfcore.parallel.ranks import Ranks
from nerfcore.store.checkpoints import CHECKPOINT, Checkpoint, Checkpoints
from nerfcore.store.records import Record
from nerfcore.store.tensors import TensorFile, write_tensors


class RankCheckpoints(Checkpoints):
    """Replicas save one file. Shards save a part each, and then a file that lists the parts."""

    def __init__(self, folder: Path, identity: Record, ranks: Ranks, sharded: bool) -> None:
        super().__init__(folder, identity)
        self._ranks, self._sharded = ranks, sharded

    def save(self, checkpoint: Checkpoint) -> None:
        path, ranks = self.path(checkpoint.step), self._ranks
        if self._sharded:
            part = path.with_name(f"part-{ranks.rank}-of-{ranks.size}.{path.name}")
            checksum = write_tensors(part, checkpoint.tensors, CHECKPOINT.tagged({}))
            rows = len(next(iter(checkpoint.tensors.values())))
            parts = ranks.gather_records({"file": part.name, "sha256": checksum, "rows": rows})
            checkpoint = Checkpoint(checkpoint.step, {}, checkpoint.record | {"parts": parts})
        if ranks.leads:
            super().save(checkpoint)
        self.newest = path
        ranks.gather([0])  # so that no rank reports a checkpoint that is not yet there

    def _paths(self) -> list[Path]:
        """As the first rank sees them, since a network filesystem may show others an older list."""
        names = self._ranks.gather_records([path.name for path in super()._paths()])[0]
        return [self._folder / name for name in names]

    def _load(self, path: Path) -> Checkpoint | None:
        checkpoint, fault = None, None
        try:
            checkpoint = super()._load(path)
            if checkpoint and self._sharded:
                checkpoint = replace(checkpoint, tensors=self._own(checkpoint.record["parts"]))
        except ValueError as error:
            fault = str(error)
        if faults := [*filter(None, self._ranks.gather_records(fault))]:
            raise ValueError(faults[0])
        return checkpoint

    def _own(self, parts: list[Record]) -> dict[str, torch.Tensor]:
        edges = [0, *accumulate(part["rows"] for part in parts)]
        held = [range(*pair) for pair in pairwise(edges)]
        same = len(parts) == self._ranks.size
        own = held[self._ranks.rank] if same else self._ranks.share_of(edges[-1])
        needed = [
            k for k, rows in enumerate(held) if rows.start < own.stop and own.start < rows.stop
        ]
        pieces = []
        for number in needed or [0]:  # with no rows, it still needs the tensors' shapes
            file, first = TensorFile(self._folder / parts[number]["file"]), held[number].start
            if file.checksum != parts[number]["sha256"]:
                raise ValueError(f"{parts[number]['file']} belongs to another attempt")
            pieces.append(file.read(rows=slice(max(own.start - first, 0), own.stop - first)))
        return {name: torch.cat([piece.pop(name) for piece in pieces]) for name in list(pieces[0])}
