"""`nerfcore status`."""

from collections import Counter
from contextlib import chdir
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from nerfcore.config.folders import StudyFolder
from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.store.records import Record
from nerfcore.study.config import as_argument
from nerfcore.study.invocation import Command, Invocation
from nerfcore.study.status import StageStatus, study_status

_STYLES = {"done": "green", "running": "cyan", "queued": "cyan", "failed": "red", "stale": "yellow"}


def status(
    path: Annotated[Path, typer.Argument(help="An output folder, or a config file.")] = Path(
        "results"
    ),
    out: Annotated[
        Path | None, typer.Option(help="With a config: its output folder, if `run` had --out.")
    ] = None,
) -> None:
    """Show which stages are done, running, failed or stale, and how to rerun the failures."""
    here = Path.cwd()
    last, directory, config = _study_at(path, out)
    with chdir(directory):
        stages = _stages(config)
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    width = max(len(stage.subject) for stage in stages)
    for subject, own in groupby(stages, key=lambda stage: stage.subject):
        for line in _lines(list(own), directory if directory != here else Path()):
            console.print(Text(f"{subject or 'study':{max(width, 5)}}  ") + line)
    counts = Counter(stage.state for stage in stages)
    console.print("\n" + ", ".join(f"{count} {state}" for state, count in counts.items()))
    if targets := [stage.target for stage in stages if stage.state == "failed"]:
        console.print(f"\nTo rerun just the failures:\n  {last.again(targets, here)}")
    if set(counts) - {"done"} and not counts["running"] + counts["queued"]:
        console.print(f"\nTo finish the study:\n  {last.again(here=here)}")


def _stages(config: Record) -> list[StageStatus]:
    study = StudyFolder(as_argument(str(config["output"])))
    if not study.ended_jobs.is_dir():  # it has never been on a cluster
        return study_status(config, study, None)
    from nerfcore.slurm.status import cluster_jobs

    return study_status(config, study, cluster_jobs(study))


def _lines(stages: list[StageStatus], directory: Path) -> list[Text]:
    """One line for each stretch of stages with the same state and detail."""
    lines = []
    for (state, detail), alike in groupby(stages, key=lambda stage: (stage.state, stage.detail)):
        members = list(alike)
        line = Text.assemble((f"{state:9}", _STYLES.get(state, "")))
        line += ", ".join(stage.stage for stage in members) + (f": {detail}" if detail else "")
        if state == "failed":
            line += f" Log: {', '.join(str(directory / stage.log) for stage in members)}"
        lines.append(line)
    return lines


def _study_at(path: Path, out: Path | None) -> tuple[Invocation, Path, Record]:
    """How the study was started, the folder at which its paths start, and its config as of now."""
    if path.is_file():
        config = read_config(path)
        config["output"] = str(out or config.get("output", "results"))
        study = StudyFolder(as_argument(config["output"]))
        if study.invocation.is_file():
            return Invocation.read(study), Path.cwd(), config
        command = Command(["nerfcore", "run", str(path)], [], [], {})
        return Invocation(str(Path.cwd()), command, config), Path.cwd(), config
    if not StudyFolder(path).invocation.is_file():
        raise InputError(
            path, "no study has been started here", "Name a study's output folder or its config"
        )
    last = Invocation.read(StudyFolder(path))
    for directory in (Path(last.directory), Path.cwd()):  # it may have moved, with its captures
        files = [directory / name for name in last.command.config_files]
        config = dict(last.config)
        if len(files) == 1 and files[0].is_file() and set(last.command.overrides) <= {"output"}:
            config = read_config(files[0]) | last.command.overrides
        config.setdefault("output", "results")
        if (directory / as_argument(str(config["output"]))).resolve() == path.resolve():
            return last, directory, config
    directory = Path(last.directory) if Path(last.directory).is_dir() else Path.cwd()
    return last, directory, last.config | {"output": str(path.resolve())}
