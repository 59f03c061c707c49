"""What a command costs. It imports nothing large, as a child starts with its parent's peak."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_mb: float
    output: str


def measured(command: Sequence[object], folder: Path | None = None, **variables: str) -> Cost:
    """Run it on one thread. If it fails, so does the benchmark."""
    words = list(map(str, command))
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{output}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, peak / 1e6, output)
