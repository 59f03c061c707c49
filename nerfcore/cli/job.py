"""What surrounds every stage: its log, its lock, its threads, and the record of its failure."""

import gc
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from nerfcore.cli.options import allotted_threads
from nerfcore.config import variables
from nerfcore.errors import InputError, NerfcoreError
from nerfcore.store.atomic import explained_write_errors
from nerfcore.store.locks import sole_writer
from nerfcore.study.failures import Failure, forget_failure
from nerfcore.study.launch import MessageFormatter
from nerfcore.study.lifeline import stop_with_parent
from nerfcore.study.logs import mark_in_use, marked_as_started


@dataclass(frozen=True)
class Job:
    threads: int
    console: TextIO  # the standard error that the process started with
    has_log: bool


@contextmanager
def job(folder: Path | None, log: Path | None, threads: int | None = 1) -> Iterator[Job]:
    """Run a stage that writes to `folder`. Of a job's many processes, one names it."""
    if not gc.isenabled():
        gc.freeze()  # what has been imported stays
        gc.enable()
    with ExitStack() as stack:
        console = sys.stderr
        if log is not None:
            console = stack.enter_context(_output_to(log))
            stack.enter_context(_failure_recorded(log))
        if os.environ.get(variables.IN_STUDY):
            stop_with_parent(os.getppid())
        if folder:
            stack.enter_context(sole_writer(folder))
            if log is not None:
                stack.enter_context(marked_as_started(log))
        yield Job(threads or allotted_threads(), console, log is not None)


@contextmanager
def _output_to(log: Path) -> Iterator[TextIO]:
    """Send all output to the log, COLMAP's included, and yield the original standard error."""
    with explained_write_errors(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        file = os.open(log, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        forget_failure(log)
    mark_in_use(file)
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    logger = logging.getLogger("nerfcore")
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as console:
        warnings = logging.StreamHandler(console)
        warnings.setLevel(logging.WARNING)
        warnings.setFormatter(MessageFormatter())
        logger.addHandler(warnings)
        for descriptor in saved:
            os.dup2(file, descriptor)
        try:
            yield console
        finally:
            logger.removeHandler(warnings)
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)
            os.close(file)


@contextmanager
def _failure_recorded(log: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        known = isinstance(error, NerfcoreError)
        if not known:
            _append(traceback.format_exc())
        elif not os.environ.get(variables.SUPERVISED):
            _append(f"error: {error}\n")
        if os.environ.get(variables.IN_STUDY):
            # Snakemake shows the message at its end. If it can't be recorded, we show it now.
            with suppress(InputError):
                (failure := Failure.of(error)).record(log)
                if known:
                    raise SystemExit(failure.exit_code) from None
        raise


def _append(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))
