"""Running a case on today's code and on the baseline's, in turns, so that both meet one load."""

import io
import json
import statistics
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from benchmarks.host.build import HOME, REPOSITORY, environment
from benchmarks.host.cases import BASELINE

Costs = dict[str, float]

_BASELINE_TREE = HOME / BASELINE


def unpack_baseline() -> bool:
    """Returns False if this checkout's history lacks that commit."""
    command = ["git", "-C", str(REPOSITORY), "archive", BASELINE, "nerfcore", "cuda_ext"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return False
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(_BASELINE_TREE, filter="data")
    return True


def start(case: str, side: str, mode: str, **streams: Any) -> subprocess.Popen[str]:
    """`side` is `today` or `baseline`, and `mode` is `turns`, `trace` or `profile`."""
    command = [sys.executable, "-m", "benchmarks.host.worker", case, side, mode]
    variables = environment(_BASELINE_TREE) if side == "baseline" else environment()
    return subprocess.Popen(command, env=variables, text=True, **streams)


def measure(case: str, sides: Sequence[str], turns: int) -> list[Costs]:
    """For each side, the median of each cost of a step."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        workers = [stack.enter_context(start(case, side, "turns", **pipes)) for side in sides]
        rounds = [[_turn(worker, case) for worker in workers] for _ in range(turns)]
    return [
        {name: round(statistics.median(turn[name] for turn in own), 3) for name in own[0]}
        for own in zip(*rounds, strict=True)
    ]


def _turn(worker: Any, case: str) -> Costs:
    print(file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise RuntimeError(f"the case `{case}` ended with status {worker.wait()}")
    return json.loads(line)
