"""Making Snakemake, which goes by file times, run the stages that their records call for.

A stage that is due has an input that is newer than its outputs: the trigger, a temporary file.
The inputs of a fresh one are `ancient` wherever their times would mislead.
"""

import math
import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from snakemake.io import ancient, local, sourcecache_entry

from nerfcore.study.braces import Braces
from nerfcore.study.stages import Stage

# Snakemake shows and remembers the trigger by this name, or its inputs would differ in every run.
_TRIGGER_NAME = "its record"
_FOLDER = Path(".snakemake/nerfcore")  # which other executors' nodes see too


class Inputs:
    def __init__(self, braces: Braces) -> None:
        self._braces = braces
        self._triggers: list[IO[bytes]] = []
        self._trigger_time: float | None = None  # of the last
        self._has_started = False

    def of(self, stage: Stage, wildcards: Any, shown_reason: str | None) -> list[str]:
        paths = [*(earlier.outputs[0] for earlier in stage.waits_for), *stage.other_inputs]
        names = [local(self._braces.escaped(str(path), wildcards)) for path in paths]
        if stage.is_due:
            if self._has_started:
                backdate([*paths, *stage.outputs])
            trigger = self._trigger(max(max(_times(path), default=0) for path in stage.outputs))
            return [*names, sourcecache_entry(trigger, shown_reason or _TRIGGER_NAME)]
        # The others stay plain, to follow a job that Snakemake reruns for reasons of its own.
        made = min(_times(stage.outputs[0]), default=0)
        for output in stage.outputs[1:]:
            made = min(made, *_times(output), math.inf)
        names = [
            ancient(name) if name != str(path) or max(_times(path), default=0) > made else name
            for name, path in zip(names, paths, strict=True)
        ]
        return [*names, ancient(sourcecache_entry(self._trigger(0), _TRIGGER_NAME))]

    def _trigger(self, newer_than: float) -> str:
        if self._trigger_time is None:
            _FOLDER.mkdir(parents=True, exist_ok=True)
            self._triggers.append(tempfile.NamedTemporaryFile(dir=_FOLDER.absolute()))  # noqa: SIM115
            self._trigger_time = 0
        name = self._triggers[-1].name
        if self._trigger_time <= newer_than:
            self._trigger_time = time.time() if self._has_started else newer_than + 1
            os.utime(name, (self._trigger_time, self._trigger_time))
        return name

    def start(self) -> None:
        """Snakemake fails a job whose outputs come out older than an input."""
        for trigger in self._triggers:
            os.utime(trigger.name, (0, 0))
        self._trigger_time, self._has_started = None, True


def backdate(paths: Iterable[Path]) -> None:
    """Those that are dated in the future, as after clock skew."""
    now = time.time()
    for path in paths:
        for file in (path, path / ".snakemake_timestamp"):
            with suppress(OSError):
                if file.stat().st_mtime > now:
                    os.utime(file, (now - 1, now - 1))


def _times(path: Path) -> list[float]:
    """Snakemake dates a folder by a file in it, if that is there."""
    times = []
    with suppress(OSError):
        times.append(path.stat().st_mtime)
        if not path.suffix:
            times.append((path / ".snakemake_timestamp").stat().st_mtime)
    return times
