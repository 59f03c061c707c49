"""The commands that train, score and tabulate runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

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
from nerfcore.cli.train import coarse, train
from nerfcore.cli.unless_fresh import UnlessFresh, keep_if_fresh
from nerfcore.config.editions import record_run
from nerfcore.config.folders import RunFolder, SceneFolder, StudyFolder
from nerfcore.config.publishing import Publishing
from nerfcore.errors import InputError
from nerfcore.freshness.runs import RunRecords

Output = Annotated[Path, typer.Argument(help="The study's output folder.")]
Rows = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SCENE/RUN]...", help="Default: the last study's, or else all that are scored."
    ),
]


def partition(
    scene: SceneDir,
    run: RunDir,
    keys: Assignments = None,
    plugins: Plugins = None,
    cells: Annotated[
        int | None, typer.Option(min=1, help="For `segments: auto`: what a study has planned.")
    ] = None,
    log: Log = None,
) -> None:
    """Cut a scene into the cells of `strategy: segments`, and draw the plan."""
    settings, edition = run_settings(
        RunFolder(run), {"strategy": "segments"} | parse_assignments(keys)
    )
    from nerfcore.segments.partition import partition

    with job(run, log):
        record_run(RunFolder(run), edition)
        partition(SceneFolder(scene), RunFolder(run), settings, cells)


def fuse(
    scene: SceneDir,
    run: RunDir,
    keys: Assignments = None,
    plugins: Plugins = None,
    unless_fresh: UnlessFresh = False,
    log: Log = None,
) -> None:
    """Join a run's trained segments into one model. Give it the keys that they trained with."""
    settings, _ = segment_settings(RunFolder(run), parse_assignments(keys))
    if unless_fresh and keep_if_fresh(SceneFolder(scene), RunFolder(run), settings, log):
        return
    from nerfcore.segments.fuse import fuse

    with job(run, log):
        fuse(SceneFolder(scene), RunFolder(run), settings)


def evaluate(
    scene: SceneDir,
    run: RunDir,
    keys: Assignments = None,
    plugins: Plugins = None,
    lpips: Annotated[str, typer.Option(help="Networks, if their weights are there.")] = "vgg,alex",
    fly_through: Annotated[bool, typer.Option("--fly-through", help="Film one too.")] = False,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Render the held-out views from the saved model, and score them."""
    settings, _ = run_settings(RunFolder(run), parse_assignments(keys))
    networks = Publishing.parse({"lpips": lpips}, "--lpips").lpips
    from nerfcore.evaluate.stage import evaluate

    with job(run, log, threads) as this:
        evaluate(SceneFolder(scene), RunFolder(run), settings.device, this.threads, networks)
        if fly_through and RunFolder(run).saved_model() != RunFolder(run).supplied:
            _film(scene, run, settings.device, this.threads)


def film(
    scene: SceneDir,
    run: RunDir,
    keys: Assignments = None,
    plugins: Plugins = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Film the report's fly-through of a model that has been scored."""
    settings, _ = run_settings(RunFolder(run), parse_assignments(keys))
    with job(run, log, threads) as this:
        _film(scene, run, settings.device, this.threads)


def _film(scene: Path, run: Path, device: str, threads: int) -> None:
    from nerfcore.products.model import Model
    from nerfcore.products.render import write_fly_through

    write_fly_through(Model(run, device, scene, threads))
    RunRecords(RunFolder(run), None).note_fly_through()


def tables(output: Output, rows: Rows = None, log: Log = None) -> None:
    """Write the results as CSV, Markdown and LaTeX, and plot them. Unfinished runs leave holes."""
    from nerfcore.publish.tables import write_tables

    study = StudyFolder(output)
    with job(study.tables if output.is_dir() else None, log):
        write_tables(study, _pairs(rows))


def report(output: Output, rows: Rows = None, log: Log = None) -> None:
    """Write the report, of as much as is finished."""
    from nerfcore.publish.report import write_report

    study = StudyFolder(output)
    with job(study.internal / "report" if output.is_dir() else None, log):
        write_report(study, _pairs(rows))


def _pairs(rows: list[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for row in rows or []:
        scene, _, run = row.partition("/")
        if not run:
            raise InputError(row, "does not name a run", "Write it as SCENE/RUN")
        pairs.append((scene, run))
    return pairs


COMMANDS: dict[str, Callable[..., None]] = {
    "partition": partition,
    "coarse": coarse,
    "train": train,
    "fuse": fuse,
    "evaluate": evaluate,
    "fly-through": film,
    "tables": tables,
    "report": report,
}
