"""Where the time of a run goes."""

import time
from collections import defaultdict


class Stopwatch:
    def __init__(self) -> None:
        self.phases: defaultdict[str, float] = defaultdict(float)
        self._last = time.perf_counter()

    def restart(self, phases: dict[str, float]) -> None:
        self.phases = defaultdict(float, phases)
        self._last = time.perf_counter()

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`."""
        now = time.perf_counter()
        self.phases[phase] += now - self._last
        self._last = now
