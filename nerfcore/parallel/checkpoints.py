"""Checkpoints of many ranks, which any other number of ranks can resume."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import accumulate, pairwise
from pathlib import Path

import torch

from nerfcore.formats.checkpoints import CHECKPOINT, Checkpoint, Checkpoints
from nerfcore.formats.tensors import TensorFile, write_tensors
from nerfcore.parallel.ranks import Ranks
from nerfcore.store.records import Record


class RankCheckpoints(Checkpoints):
    """Replicas save one file. Shards save a part each, and then a file that lists the parts."""

    def __init__(self, folder: Path, identity: Record, ranks: Ranks, sharded: bool) -> None:
        super().__init__(folder, identity)
        self._ranks, self._sharded = ranks, sharded
        self._pending: tuple[Checkpoint, Future[Record | None]] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        self.finish()
        self._complete(checkpoint, self._write_own(checkpoint))

    def begin(self, checkpoint: Checkpoint) -> None:
        """Write a copy on another thread. All ranks must `finish` it together."""
        self.finish()
        own = checkpoint.tensors if self._sharded or self._ranks.leads else {}
        tensors = {name: tensor.detach().to("cpu", copy=True) for name, tensor in own.items()}
        record = copy.deepcopy(checkpoint.record)
        writer = ThreadPoolExecutor(1)
        written = writer.submit(self._write_own, Checkpoint(checkpoint.step, tensors, record))
        writer.shutdown(wait=False)
        self._pending = Checkpoint(checkpoint.step, {}, record), written

    @property
    def writing(self) -> bool:
        """Whether this rank's `finish` would have to wait."""
        return self._pending is not None and not self._pending[1].done()

    def finish(self) -> None:
        if self._pending:
            (checkpoint, written), self._pending = self._pending, None
            self._complete(checkpoint, written.result())

    def close(self) -> None:
        """After a failure, wait for our own thread, but for no other rank."""
        if self._pending:
            wait([self._pending[1]])

    def _write_own(self, checkpoint: Checkpoint) -> Record | None:
        """Calls no collective. Returns a shard's entry in the list of parts."""
        path, ranks = self.path(checkpoint.step), self._ranks
        if not self._sharded:
            if ranks.leads:
                super().save(checkpoint)
            return None
        part = path.with_name(f"part-{ranks.rank}-of-{ranks.size}.{path.name}")
        checksum = write_tensors(part, checkpoint.tensors, CHECKPOINT.tagged({}))
        rows = len(next(iter(checkpoint.tensors.values())))
        return {"file": part.name, "sha256": checksum, "rows": rows}

    def _complete(self, checkpoint: Checkpoint, part: Record | None) -> None:
        if self._sharded:
            record = checkpoint.record | {"parts": self._ranks.gather_records(part)}
            if self._ranks.leads:
                super().save(Checkpoint(checkpoint.step, {}, record))
        self.newest = self.path(checkpoint.step)
        self._ranks.gather([0])  # so that no rank reports a checkpoint that is not yet there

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
