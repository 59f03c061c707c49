"""Where the time of a run goes."""

import time
from collections import defaultdict
from typing import Any

import torch


class Timeline:
    """Moments in a device's work. A GPU runs behind the host, so its moments are stream events."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._gpu = device if device is not None and device.type == "cuda" else None

    def mark(self) -> Any:
        if self._gpu is None:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._gpu))
        return event

    def seconds(self, earlier: Any, later: Any) -> float:
        """Waits until the device has reached both."""
        if self._gpu is None:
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
        self._laps: list[tuple[str, Any]] = []

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`."""
        self._laps.append((phase, self._timeline.mark()))

    @property
    def phases(self) -> dict[str, float]:
        """Seconds. Asking makes the host wait for a GPU, which a lap does not."""
        for phase, mark in self._laps:
            self._phases[phase] += self._timeline.seconds(self._last, mark)
            self._last = mark
        self._laps.clear()
        return dict(self._phases)
