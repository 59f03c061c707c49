"""The training loop: resume, step, watch for faults, checkpoint, and stop when asked."""

import logging
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NoReturn, Protocol, TypeVar

import torch
from torch import Tensor

from nerfcore.config.run import Run
from nerfcore.errors import StoppedEarly, TrainingError
from nerfcore.kernels.timing import Stopwatch
from nerfcore.store.checkpoints import Checkpoint, Checkpoints
from nerfcore.train.process import StopRequest, peak_memory_bytes

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")

# Losses are looked at together, since looking at one makes a GPU wait.
_UPDATES_PER_CHECK = 10


class Trainer(Protocol[Batch]):
    """A model with its data. What it does is a function of its state and the step alone."""

    steps_per_update: int

    def batches(self, schedule: Iterator[range]) -> Generator[Batch, None, None]:
        """The input for each range of steps."""

    def update(self, steps: range, batch: Batch) -> Tensor:
        """Train on it, and return the loss."""

    def counts(self) -> dict[str, int]:
        """The size of the model, by unit."""

    def describe(self, steps: range) -> str:
        """What these steps trained on."""

    def faults(self) -> list[str]:
        """The parts of the state that are not finite."""

    def state(self) -> dict[str, Tensor]: ...

    def restore(self, state: dict[str, Tensor]) -> None: ...


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    loss: float
    counts: dict[str, int]


@dataclass(frozen=True)
class Outcome:
    resumed_from: int | None
    phases: dict[str, float]
    peak_memory_bytes: int


class Loop:
    def __init__(
        self,
        run: Run,
        checkpoints: Checkpoints,
        clock: Stopwatch,
        report: Callable[[Progress], None],
    ) -> None:
        self._run, self._checkpoints, self._clock, self._report = run, checkpoints, clock, report
        self._earlier_peak = 0

    def train(self, trainer: Trainer[Batch], stop: StopRequest) -> Outcome:
        resumed_from = self._resume(trainer)
        total, size, every = self._run.steps, trainer.steps_per_update, self._run.checkpoint_every

        def schedule() -> Iterator[range]:
            return (
                range(at, min(at + size, total)) for at in range(resumed_from or 0, total, size)
            )

        unchecked: dict[range, Tensor] = {}
        with closing(trainer.batches(schedule())) as batches:
            for steps, batch in zip(schedule(), batches, strict=True):
                self._clock.lap("input")
                unchecked[steps] = trainer.update(steps, batch)
                done, last = steps.stop, steps.stop == total
                stopping = None if last else stop.signal
                saving = last or stopping or done // every > steps.start // every
                if saving or len(unchecked) == _UPDATES_PER_CHECK:
                    loss = self._mean_if_finite(trainer, unchecked)
                    self._report(Progress(done, total, loss, trainer.counts()))
                    unchecked.clear()
                    self._clock.lap("progress")
                if saving:
                    self._save(trainer, done)
                if stopping:
                    raise StoppedEarly(
                        f"Stopped by {stopping} after step {done} of {total}, which is saved in "
                        f"{self._checkpoints.newest}. Run the same command to go on."
                    )
        return Outcome(resumed_from, dict(self._clock.phases), self._peak_memory())

    def _resume(self, trainer: Trainer[Batch]) -> int | None:
        checkpoint = self._checkpoints.load_newest()
        if checkpoint is None:
            self._clock.restart({})
            return None
        log.info("resuming from step %d", checkpoint.step)
        trainer.restore(checkpoint.tensors)
        self._earlier_peak = checkpoint.record["peak_memory_bytes"]
        self._clock.restart(checkpoint.record["phases"])
        return checkpoint.step

    def _save(self, trainer: Trainer[Batch], done: int) -> None:
        if trainer.faults():
            self._diagnose(trainer, f"The model is no longer finite after step {done}")
        record = {"phases": self._clock.phases, "peak_memory_bytes": self._peak_memory()}
        self._checkpoints.save(Checkpoint(done, trainer.state(), record))
        self._clock.lap("checkpoint")

    def _mean_if_finite(self, trainer: Trainer[Batch], losses: dict[range, Tensor]) -> float:
        values: list[float] = torch.stack(list(losses.values())).tolist()
        for steps, value in zip(losses, values, strict=True):
            if not math.isfinite(value):
                what = trainer.describe(steps)
                self._diagnose(trainer, f"The loss became {value} at step {steps.stop}, on {what}")
        return sum(values) / len(values)

    def _diagnose(self, trainer: Trainer[Batch], event: str) -> NoReturn:
        faults, good = trainer.faults(), self._checkpoints.newest
        raise TrainingError(
            f"{event}. "
            + (f"Not finite: {', '.join(faults)}. " if faults else "")
            + (f"The last good state is {good}. " if good else "No checkpoint came before. ")
            + "Lower the learning rates, or check the scene's poses."
        )

    def _peak_memory(self) -> int:
        return max(self._earlier_peak, peak_memory_bytes())
