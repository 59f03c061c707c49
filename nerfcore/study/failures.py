"""A failed job's message, kept beside its log. Snakemake itself drops exit codes and causes."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from nerfcore.errors import InputError
from nerfcore.store.records import Format

FAILURE = Format("failure", 1, "run")
# Set for the jobs of a study, which then leave their message for Snakemake to show.
IN_STUDY_VARIABLE = "NERFCORE_IN_STUDY"


@dataclass(frozen=True)
class Failure:
    exit_code: int
    message: str
    time: float = field(default_factory=time.time)

    def record(self, log: Path) -> None:
        FAILURE.write(failure_path(log), vars(self))


def failure_path(log: Path) -> Path:
    return log.with_suffix(".failure.json")


def recorded_failures(logs: Path) -> list[Failure]:
    failures = []
    for path in _records(logs):
        try:
            record = FAILURE.read(path)
        except InputError:
            continue
        failures.append(Failure(record["exit_code"], record["message"], record["time"]))
    return failures


def clear_failures(logs: Path) -> None:
    for path in _records(logs):
        path.unlink()


def _records(logs: Path) -> list[Path]:
    return sorted(logs.rglob(failure_path(Path("*")).name))
