"""Running the parts of a check under one deadline, each in a process of its own."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

_DYING_SECONDS = 2  # a process that is stuck in the driver may never end


class Part(NamedTuple):
    name: str
    command: Sequence[str]
    seconds: float  # that it is sure to get, if all parts' fit before the deadline


class Outcome(NamedTuple):
    name: str
    status: int | None  # None if it was stopped
    seconds: float

    def __str__(self) -> str:
        verdict = {0: "passed in", None: "FAILED: out of time after"}.get(self.status)
        verdict = verdict or f"FAILED with status {self.status} in"
        return f"{self.name:18}{verdict} {self.seconds:.0f} s"


def time_limit(waiting: Sequence[Part], left: float) -> float:
    """For the first of them: its own seconds, and half of what is spare. The last gets all."""
    promised = sum(part.seconds for part in waiting)
    if left < promised or len(waiting) == 1:
        return max(0, left) * waiting[0].seconds / promised
    return waiting[0].seconds + (left - promised) / 2


def run_parts(parts: Sequence[Part], seconds: float) -> Iterator[Outcome]:
    """No part's failure stops the others: time on a GPU may be scarce."""
    deadline = time.monotonic() + seconds - _DYING_SECONDS
    for number, part in enumerate(parts):
        start = time.monotonic()
        limit = time_limit(parts[number:], deadline - start)
        print(f"\n==== {part.name} (up to {limit:.0f} s)", flush=True)
        yield Outcome(part.name, _run(part.command, limit), time.monotonic() - start)


def _run(command: Sequence[str], limit: float) -> int | None:
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With all that it started, which would hold the GPU against the next part."""
    family = []
    if process.returncode is None:  # some may have left its process group
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_DYING_SECONDS)
