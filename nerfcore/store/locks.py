"""Locks that die with their holder, so that no crash leaves one to be cleared by hand."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from nerfcore.store.atomic import explained_write_errors

log = logging.getLogger(__name__)


def try_lock(path: Path) -> BaseFileLock | None:
    """The acquired lock, or None if another process holds it."""
    lock = FileLock(path, thread_local=False)
    with explained_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return None
    return lock


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold the folder, after waiting for any other writer, such as a killed Snakemake's job."""
    path = folder / ".lock"
    lock = try_lock(path)
    if lock is None:
        log.warning("%s: waiting for another process that is writing here", folder)
        lock = FileLock(path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
