"""Tying jobs to their Snakemake, which by itself lets them run on when it is stopped or killed."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import psutil

_POLL_SECONDS = 0.5


def also_on_sigterm(action: Callable[[], None]) -> None:
    """In Snakemake's process, run `action` on SIGTERM, after Snakemake's own handler."""
    snakemakes_own = signal.getsignal(signal.SIGTERM)

    def stop(number: int, frame: FrameType | None) -> None:
        if callable(snakemakes_own):
            snakemakes_own(number, frame)
        action()

    if callable(snakemakes_own) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, stop)


def terminate_children() -> None:
    for job in psutil.Process().children():
        with suppress(psutil.Error):
            job.terminate()


def stop_with_parent(parent: int) -> None:
    """Send this process SIGTERM when its parent dies. Training then saves and stops."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
