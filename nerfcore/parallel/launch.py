"""Starting ranks on this machine, and finding one's place among ranks that others started.

This stands in for torchrun, which also works but turns every exit code into 1 and a traceback.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from nerfcore.errors import InputError, NerfcoreError, RankError, RankLost, StoppedEarly
from nerfcore.parallel.srun import meeting_variables

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_FOLDER_VARIABLE, _PARENT_VARIABLE = "NERFCORE_RANKS_FOLDER", "NERFCORE_RANKS_PARENT"
_GRACE_SECONDS = 20  # for the cause of a failure to show, after its first effect
_POLL_SECONDS = 0.05
_HINTS: dict[int, str] = {
    signal.SIGKILL: ", perhaps for want of memory",
    signal.SIGABRT: ", as when NCCL fails or waits too long for another rank: see its last words",
}


@dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    meeting: str | None = None  # an init_method of torch.distributed; a lone rank needs none
    parent: int | None = None  # the process of `run_ranks`, if that started it


def find_place(size: int) -> Place | None:
    """This process's place in a run of `size` ranks, or None if they are yet to be started."""
    variables = os.environ
    if "RANK" not in variables or "WORLD_SIZE" not in variables:
        return Place() if size == 1 else _place_under_srun(size)
    _check_size("WORLD_SIZE", size)
    rank, local_rank = int(variables["RANK"]), int(variables.get("LOCAL_RANK", 0))
    if folder := variables.get(_FOLDER_VARIABLE):
        return Place(
            rank, size, local_rank, f"file://{folder}/store", int(variables[_PARENT_VARIABLE])
        )
    return Place(rank, size, local_rank, "env://")


def _place_under_srun(size: int) -> Place | None:
    variables = os.environ
    if variables.get("SLURM_STEP_NUM_TASKS", "1") == "1":  # a shell that srun started, at most
        return None
    _check_size("SLURM_STEP_NUM_TASKS", size)
    if not {"MASTER_ADDR", "MASTER_PORT"} <= variables.keys():
        variables.update(meeting_variables(variables["SLURM_STEP_NODELIST"]))
    return Place(int(variables["SLURM_PROCID"]), size, int(variables["SLURM_LOCALID"]), "env://")


def _check_size(variable: str, size: int) -> None:
    if (started := int(os.environ[variable])) != size:
        raise InputError(
            variable,
            f"{started} ranks were started, and `nodes` times `ranks_per_node` is {size}",
            "Make them agree",
        )


def run_ranks(
    command: Sequence[str], size: int, console: TextIO, environment: dict[str, str]
) -> None:
    """Run the command once for each rank. The first to fail ends all, and its error is raised."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory(prefix="nerfcore-ranks-") as folder:
        shared = {"GLOO_SOCKET_IFNAME": loopback} | environment | {"WORLD_SIZE": str(size)}
        shared |= {_FOLDER_VARIABLE: folder, _PARENT_VARIABLE: str(os.getpid())}
        ranks: list[subprocess.Popen[bytes]] = []
        try:
            with _signals_passed_to(ranks):
                for rank in map(str, range(size)):
                    own = shared | {"RANK": rank, "LOCAL_RANK": rank}
                    ranks.append(subprocess.Popen(command, env=own, stdout=console, stderr=console))
                _watch(ranks, Path(folder))
        finally:
            for process in ranks:
                process.kill()
                process.wait()


@contextmanager
def reported_to_launcher(place: Place) -> Iterator[None]:
    """Leave a rank's error for `run_ranks` to show, and go at once: peers may be past waking."""
    try:
        yield
    except Exception as error:
        if place.parent is None:
            raise
        known = isinstance(error, NerfcoreError)
        message = str(error) if known else "".join(traceback.format_exception(error)).strip()
        code = error.exit_code if isinstance(error, NerfcoreError) else 1
        report = {"message": message, "is_effect": isinstance(error, RankLost)}
        with suppress(OSError):
            _report_path(Path(os.environ[_FOLDER_VARIABLE]), place.rank).write_text(
                json.dumps(report)
            )
        os._exit(code)


def _report_path(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.json"


def _watch(ranks: list[subprocess.Popen[bytes]], folder: Path) -> None:
    deadline = float("inf")
    while True:
        codes = [process.poll() for process in ranks]
        ends = [_error(folder, rank, len(ranks), code) for rank, code in enumerate(codes) if code]
        for error, is_cause in ends:
            if is_cause:
                raise error
        if ends and (None not in codes or time.monotonic() > deadline):
            raise ends[0][0]
        if None not in codes:
            return
        if ends:
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(_POLL_SECONDS)


def _error(folder: Path, rank: int, size: int, code: int) -> tuple[NerfcoreError, bool]:
    """What ended a rank, and whether that is reason enough to end the others."""
    try:
        report = json.loads(_report_path(folder, rank).read_text())
    except (OSError, ValueError):
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        hint = _HINTS.get(-code, "")
        return RankError(f"rank {rank} of {size} {how}{hint}. Run the same command to go on."), True
    if code == StoppedEarly.exit_code:
        return StoppedEarly(report["message"]), False
    error = RankError(f"rank {rank} of {size}: {report['message']}")
    error.exit_code = code
    return error, not report["is_effect"]


@contextmanager
def _signals_passed_to(ranks: list[subprocess.Popen[bytes]]) -> Iterator[None]:
    def forward(number: int, _frame: object) -> None:
        for process in ranks:
            process.send_signal(number)

    before = {number: signal.signal(number, forward) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
