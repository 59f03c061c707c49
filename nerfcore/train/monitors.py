"""Watching a run without changing it: TensorBoard, the profiler, and the GPU's load."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import torch

from nerfcore.store.atomic import atomic_path, explained_write_errors
from nerfcore.train.loop import Progress, Watcher

log = logging.getLogger(__name__)

_SHORT_RUN = 100  # updates: too few to count on two reports in the second half


@contextmanager
def tensorboard_log(folder: Path, first_step: int) -> Iterator[Watcher]:
    from torch.utils.tensorboard import SummaryWriter

    with explained_write_errors(folder):
        # Purging hides what an interrupted attempt logged after its last checkpoint.
        writer = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=10)

    def watch(progress: Progress) -> None:
        scalars = {"loss": progress.loss}
        scalars |= {f"counts/{unit}": count for unit, count in progress.counts.items()}
        scalars |= {f"seconds/{phase}": seconds for phase, seconds in progress.phases.items()}
        with explained_write_errors(folder):
            for name, value in scalars.items():
                writer.add_scalar(name, value, progress.step)

    try:
        yield watch
    finally:
        with explained_write_errors(folder):
            writer.close()


@contextmanager
def profiler_trace(path: Path, first_step: int, steps: int, batch: int) -> Iterator[Watcher]:
    """Traces the updates between two reports, from the middle of the run on."""
    profiler = torch.profiler.profile(with_stack=True)  # the stack is what shows native kernels
    state = "waiting"

    def watch(progress: Progress) -> None:
        nonlocal state
        if state == "tracing":
            profiler.stop()
            state = "done"
            with atomic_path(path) as partial:
                profiler.export_chrome_trace(str(partial))
        elif state == "waiting" and progress.step < steps <= 2 * progress.step:
            start()

    def start() -> None:
        nonlocal state
        state = "tracing"
        profiler.start()

    if first_step < steps and (steps <= 2 * first_step or steps - first_step <= _SHORT_RUN * batch):
        start()
    try:
        yield watch
    finally:
        if state == "tracing":
            profiler.stop()


class GpuLoad:
    """The mean share of the time in which a kernel was running, as the driver reports it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device if device.type == "cuda" else None
        self._samples: list[float] = []

    def watch(self, _: Progress) -> None:
        if self._device is None:
            return
        try:
            self._samples.append(torch.cuda.utilization(self._device) / 100)
        except Exception as error:  # NVML has an exception class for every code
            log.warning("the GPU's utilisation is not recorded: %s", error)
            self._device = None

    @property
    def mean(self) -> float | None:
        return fmean(self._samples) if self._samples else None
