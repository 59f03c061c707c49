"""`nerfcore train`: as the only rank, as one of many, or as the process that starts them."""

import logging
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from nerfcore.cli.job import job
from nerfcore.cli.options import (
    Assignments,
    Log,
    Plugins,
    RunDir,
    SceneDir,
    Threads,
    parse_assignments,
    run_settings,
    segment_settings,
)
from nerfcore.cli.unless_fresh import UnlessFresh, keep_if_fresh
from nerfcore.config import variables
from nerfcore.config.editions import record_run
from nerfcore.config.folders import COARSE, RunFolder, SceneFolder, Segment
from nerfcore.parallel.launch import find_place, reported_to_launcher, run_ranks
from nerfcore.study.lifeline import stop_with_parent

Cell = Annotated[int | None, typer.Option(help="With `strategy: segments`: which, from 0.")]


def train(
    scene: SceneDir,
    run: RunDir,
    keys: Assignments = None,
    plugins: Plugins = None,
    segment: Cell = None,
    unless_fresh: UnlessFresh = False,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Train a model on a scene's cache, going on from its last checkpoint."""
    _train(scene, run, parse_assignments(keys), segment, unless_fresh, threads, log)


def coarse(
    scene: SceneDir,
    run: RunDir,
    keys: Assignments = None,
    plugins: Plugins = None,
    unless_fresh: UnlessFresh = False,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Train the model of the whole scene that a run's segments start from, with their keys."""
    _train(scene, run, parse_assignments(keys), COARSE, unless_fresh, threads, log)


def _train(
    scene: Path,
    run: Path,
    keys: dict[str, Any],
    segment: Segment,
    unless_fresh: bool,
    threads: int | None,
    log: Path | None,
) -> None:
    folder = RunFolder(run)
    if segment is None:
        settings, edition = run_settings(folder, keys)
    else:
        settings, edition = segment_settings(folder, keys, is_coarse=segment == COARSE)
    if unless_fresh and keep_if_fresh(SceneFolder(scene), folder, settings, log, segment):
        return
    place = find_place(settings.world_size)
    if place is None:
        _start_ranks(settings.world_size, threads, log)
        return
    # A warning of the time limit during start-up waits for the loop, which saves a step.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    if place.parent:
        stop_with_parent(place.parent)
    if place.rank:
        logging.getLogger("nerfcore").setLevel(logging.ERROR)  # the first rank speaks for all

    from nerfcore.cli.progress import progress_display

    own = run if segment is None else folder.segment(segment).root
    title = f"{scene.name}/{run.name}" + ("" if segment is None else f"/{segment}")
    with reported_to_launcher(place), ExitStack() as stack:
        this = stack.enter_context(job(None if place.rank else own, log, threads))
        show = (
            (lambda _: None) if place.rank else stack.enter_context(progress_display(title, this))
        )
        if not place.rank and segment is None:  # a segment's was recorded with its partition
            record_run(folder, edition)
        settings.make_model_file(SceneFolder(scene), folder, this.threads, show, place, segment)


def _start_ranks(size: int, threads: int | None, log: Path | None) -> None:
    with job(None, log, threads) as this:
        each = str(max(1, this.threads // size))
        python = [sys.executable, *["-P"] * sys.flags.safe_path, "-m", "nerfcore"]
        found = {name: value for name, value in os.environ.items() if name != variables.IN_STUDY}
        command = [*python, *sys.argv[1:], f"--threads={each}"]
        run_ranks(command, size, this.console, found | {"OMP_NUM_THREADS": each})
