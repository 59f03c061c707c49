"""Checkpoints of many ranks, which any other number of ranks can resume."""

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
        except ValueError as error:
            fault = str(error)
        if faults := [*filter(None, self._ranks.gather_records(fault))]:
            raise ValueError(faults[0])
        return checkpoint

    def _tensors(self, file: TensorFile) -> dict[str, torch.Tensor]:
        """Whether it was saved in parts has no bearing on whether we take a part."""
        if "parts" not in file.record["record"]:
            if not self._sharded:
                return file.read()
            own = self._ranks.share_of(file.rows)
            return file.read(rows=slice(own.start, own.stop))
        parts = file.record["record"]["parts"]
        edges = [0, *accumulate(part["rows"] for part in parts)]
        held, own = [range(*pair) for pair in pairwise(edges)], range(edges[-1])
        if self._sharded:
            same = len(parts) == self._ranks.size
            own = held[self._ranks.rank] if same else self._ranks.share_of(edges[-1])
        needed = [
            k for k, rows in enumerate(held) if rows.start < own.stop and own.start < rows.stop
        ]
        pieces = []
        for number in needed or [0]:  # with no rows, it still needs the tensors' shapes
            part, first = TensorFile(self._folder / parts[number]["file"]), held[number].start
            if part.checksum != parts[number]["sha256"]:
                raise ValueError(f"{parts[number]['file']} belongs to another attempt")
            pieces.append(part.read(rows=slice(max(own.start - first, 0), own.stop - first)))
        return {name: torch.cat([piece.pop(name) for piece in pieces]) for name in list(pieces[0])}
