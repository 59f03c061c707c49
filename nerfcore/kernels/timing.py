"""Where the time of a run goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nerfcore.kernels.streams import CurrentStream


class Timeline:
    """Moments in a device's work. A GPU runs behind the host, so its moments are stream events."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._stream: CurrentStream[torch.cuda.Stream] | None = None
        if device is not None and device.type == "cuda":
            self._stream = CurrentStream(device, lambda stream: stream)
        self._spare: list[torch.cuda.Event] = []

    def mark(self) -> Any:
        if self._stream is None:
            return time.perf_counter()
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(self._stream())
        return event

    def release(self, mark: Any) -> None:
        """Hand back a mark that will not be read again, which spares creating a later event."""
        if self._stream is not None:
            self._spare.append(mark)

    def seconds(self, earlier: Any, later: Any) -> float:
        """The time between two marks. Waits until the device has reached both."""
        if self._stream is None:
            return float(later - earlier)
        later.synchronize()
        return float(earlier.elapsed_time(later)) / 1000


class Stopwatch:
    def __init__(self, device: torch.device | None = None) -> None:
        self._timeline = Timeline(device)
        self.restart({})

    def restart(self, phases: dict[str, float]) -> None:
        self._phases = defaultdict(float, phases)
        self._last = self._timeline.mark()
        self._laps: list[tuple[str | None, bool, Any]] = []  # the phase, if it is an aside, the end
        self._asides: list[float] = []
        self._unclaimed = 0.0

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`."""
        self._laps.append((phase, False, self._timeline.mark()))

    @contextmanager
    def aside(self, phase: str) -> Iterator[None]:
        """Charge this block to `phase`, and not to the lap that it is in."""
        self._laps.append((None, False, self._timeline.mark()))
        yield
        self._laps.append((phase, True, self._timeline.mark()))

    def take_asides(self) -> list[float]:
        """The seconds of each `aside` block since the last call."""
        self._catch_up()
        taken, self._asides = self._asides, []
        return taken

    def move(self, source: str, target: str, seconds: float) -> None:
        self._phases[source] -= seconds
        self._phases[target] += seconds

    @property
    def phases(self) -> dict[str, float]:
        """The seconds of each phase. Unlike `lap`, this waits for the GPU."""
        self._catch_up()
        return dict(self._phases)

    def _catch_up(self) -> None:
        for phase, is_aside, mark in self._laps:
            seconds = self._timeline.seconds(self._last, mark)
            self._timeline.release(self._last)
            self._last = mark
            if phase is None:
                self._unclaimed += seconds
            elif is_aside:
                self._phases[phase] += seconds
                self._asides.append(seconds)
            else:
                self._phases[phase] += seconds + self._unclaimed
                self._unclaimed = 0.0
        self._laps.clear()
