"""The training loop: resume, step, watch for faults, checkpoint, and stop when asked."""

import logging
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NoReturn, Protocol, TypeVar

import torch
from torch import Tensor

from nerfcore.config.run import Run
from nerfcore.errors import StoppedEarly, TrainingError
from nerfcore.kernels.timing import Stopwatch
from nerfcore.store.checkpoints import Checkpoint, Checkpoints
from nerfcore.store.records import Record
from nerfcore.train.process import StopRequest, peak_memory_bytes

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")

# Losses are looked at together, since looking at one makes a GPU wait.
_UPDATES_PER_CHECK = 10


class Trainer(Protocol[Batch]):
    """A model with its data. What it does is a function of its state and the step alone."""

    steps_per_update: int

    def identity(self) -> Record:
        """What else decides the result, beside the settings and the cache."""

    def batches(self, schedule: Iterator[range]) -> Generator[Batch, None, None]:
        """The input for each range of steps."""

    def update(self, steps: range, batch: Batch) -> Tensor:
        """Train on it, and return the loss."""

    def counts(self) -> dict[str, int]:
        """The size of the model, and of its last batch if that varies, by unit."""

    def describe(self, steps: range) -> str:
        """What these steps trained on."""

    def faults(self) -> list[str]:
        """The parts of the state that are not finite."""

    def state(self) -> dict[str, Tensor]: ...

    def restore(self, state: dict[str, Tensor]) -> None: ...

    def export(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    loss: float
    counts: dict[str, int]
    phases: dict[str, float]


Watcher = Callable[[Progress], None]


class Loop(Generic[Batch]):
    def __init__(
        self,
        trainer: Trainer[Batch],
        run: Run,
        checkpoints: Checkpoints,
        clock: Stopwatch,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._trainer, self._run, self._checkpoints, self._clock = trainer, run, checkpoints, clock
        self.resumed_from: int | None = None
        self._earlier: Record = {"phases": {}, "peak_memory_bytes": 0}
        if checkpoint:
            log.info("resuming from step %d", checkpoint.step)
            trainer.restore(checkpoint.tensors)
            self.resumed_from, self._earlier = checkpoint.step, checkpoint.record

    @property
    def peak_memory_bytes(self) -> int:
        return max(int(self._earlier["peak_memory_bytes"]), peak_memory_bytes())

    def train(self, stop: StopRequest, watchers: Sequence[Watcher]) -> None:
        trainer, first = self._trainer, self.resumed_from or 0
        self._clock.restart(self._earlier["phases"])
        total, size, every = self._run.steps, trainer.steps_per_update, self._run.checkpoint_every

        def schedule() -> Iterator[range]:
            return (range(at, min(at + size, total)) for at in range(first, total, size))

        unchecked: dict[range, Tensor] = {}
        with closing(trainer.batches(schedule())) as batches:
            for steps, batch in zip(schedule(), batches, strict=True):
                self._clock.lap("input")
                unchecked[steps] = trainer.update(steps, batch)
                done, last = steps.stop, steps.stop == total
                stopping = None if last else stop.signal
                saving = last or stopping or done // every > steps.start // every
                if saving or len(unchecked) == _UPDATES_PER_CHECK:
                    loss = self._mean_if_finite(unchecked)
                    progress = Progress(done, total, loss, trainer.counts(), self._clock.phases)
                    for watch in watchers:
                        watch(progress)
                    unchecked.clear()
                    self._clock.lap("progress")
                if saving:
                    self._save(done)
                if stopping:
                    raise StoppedEarly(
                        f"Stopped by {stopping} after step {done} of {total}, which is saved in "
                        f"{self._checkpoints.newest}. Run the same command to go on."
                    )

    def _save(self, done: int) -> None:
        if self._trainer.faults():
            self._diagnose(f"The model is no longer finite after step {done}")
        record = {"phases": self._clock.phases, "peak_memory_bytes": self.peak_memory_bytes}
        self._checkpoints.save(Checkpoint(done, self._trainer.state(), record))
        self._clock.lap("checkpoint")

    def _mean_if_finite(self, losses: dict[range, Tensor]) -> float:
        values: list[float] = torch.stack(list(losses.values())).tolist()
        for steps, value in zip(losses, values, strict=True):
            if not math.isfinite(value):
                what = self._trainer.describe(steps)
                self._diagnose(f"The loss became {value} at step {steps.stop}, on {what}")
        return sum(values) / len(values)

    def _diagnose(self, event: str) -> NoReturn:
        faults, good = self._trainer.faults(), self._checkpoints.newest
        raise TrainingError(
            f"{event}. "
            + (f"Not finite: {', '.join(faults)}. " if faults else "")
            + (f"The last good state is {good}. " if good else "No checkpoint came before. ")
            + "Lower the learning rates, or check the scene's poses."
        )
