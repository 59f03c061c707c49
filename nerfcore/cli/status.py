"""`nerfcore status`."""

from collections import Counter
from contextlib import chdir
from dataclasses import replace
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
from nerfcore.study.config import as_argument, parse_study
from nerfcore.study.invocation import Command, Invocation
from nerfcore.study.plan import Plan
from nerfcore.study.status import StageStatus, study_status

_STYLES = {"done": "green", "running": "cyan", "queued": "cyan", "failed": "red", "stale": "yellow"}
_BY_COMMAND = {
    "output",
    "plugins",
}  # overrides that replace a file's key, and are not merged with it
# The folder at which its paths start, its config as of now, and the command that finishes it.
_Study = tuple[Path, Record, Invocation | None]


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
    directory, config, last = _study_of(path, out) if path.is_file() else _study_in(path, out)
    with chdir(directory):
        stages = _stages(Plan(parse_study(config, str(path))))
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    width = max(len(stage.subject) for stage in stages)
    for subject, own in groupby(stages, key=lambda stage: stage.subject):
        for line in _lines(list(own), directory if directory != here else Path()):
            console.print(Text(f"{subject or 'study':{max(width, 5)}}  ") + line)
    counts = Counter(stage.state for stage in stages)
    console.print("\n" + ", ".join(f"{count} {state}" for state, count in counts.items()))
    if last is None:
        return
    if targets := [stage.target for stage in stages if stage.state == "failed"]:
        console.print(f"\nTo rerun just the failures:\n  {last.again(targets, here)}")
    if set(counts) - {"done"} and not counts["running"] + counts["queued"]:
        console.print(f"\nTo finish the study:\n  {last.again(here=here)}")


def _stages(plan: Plan) -> list[StageStatus]:
    if not plan.folder.ended_jobs.is_dir():  # it has never been on a cluster
        return study_status(plan, None)
    from nerfcore.slurm.status import cluster_jobs

    return study_status(plan, cluster_jobs(plan.folder))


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


def _study_of(file: Path, out: Path | None) -> _Study:
    config, here = read_config(file), Path.cwd()
    config["output"] = str(out or config.get("output", "results"))
    study = StudyFolder(as_argument(config["output"]))
    if study.invocation.is_file():
        last = Invocation.read(study)
        files = [Path(last.directory, name).resolve() for name in last.command.config_files]
        is_same = (last.directory, files) == (str(here), [file.resolve()])
        if is_same and _output(last.config, here) == study.root.resolve():
            return here, config, last
    command = Command(["nerfcore", "run", str(file), *[f"--out={out}"] * bool(out)], [], [], {})
    return here, config, Invocation(str(here), command, config)


def _study_in(folder: Path, out: Path | None) -> _Study:
    if out:
        raise InputError("--out", "goes with a config file", "Name just the output folder")
    if not StudyFolder(folder).invocation.is_file():
        raise InputError(
            folder, "no study has been started here", "Name a study's output folder or its config"
        )
    last, folder = Invocation.read(StudyFolder(folder)), folder.resolve()
    began = Path(last.directory)
    # It may have moved, with its config and its captures.
    for directory in (began, Path.cwd(), *folder.parents):
        config = _config_now(last, directory)
        files = [directory / name for name in _moved(last, directory).command.config_files]
        is_home = directory == began or not began.is_dir() or all(map(Path.exists, files))
        if is_home and _output(config, directory) == folder:
            return directory, config, last if directory == began else _moved(last, directory)
    directory = began if began.is_dir() else Path.cwd()
    command = last.command.into(folder)
    config = _config_now(last, directory) | {"output": str(folder)}
    if command is None:
        return directory, config, None
    return directory, config, replace(last, directory=str(directory), command=command)


def _config_now(last: Invocation, directory: Path) -> Record:
    """Its file's, if that still describes the folder's study."""
    files = [directory / name for name in _moved(last, directory).command.config_files]
    if len(files) == 1 and files[0].is_file() and set(last.command.overrides) <= _BY_COMMAND:
        config = read_config(files[0]) | last.command.overrides
        if _output(config, directory) == _output(last.config, directory):
            return config
    return last.config


def _moved(last: Invocation, directory: Path) -> Invocation:
    files = map(Path, last.command.config_files)
    names = [
        str(f.relative_to(last.directory) if f.is_relative_to(last.directory) else f) for f in files
    ]
    command = replace(last.command, config_files=names)
    return Invocation(str(directory), command, last.config)


def _output(config: Record, directory: Path) -> Path:
    return (directory / as_argument(str(config.get("output", "results")))).resolve()
