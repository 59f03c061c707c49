"""The arguments that several commands share."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from nerfcore.config.editions import EDITIONS, run_edition
from nerfcore.config.folders import RunFolder
from nerfcore.errors import InputError
from nerfcore.methods.interface import Method
from nerfcore.methods.plugins import load_plugin
from nerfcore.methods.registry import parse_run

Capture = Annotated[Path, typer.Argument(help="The folder of photos, or a video.", readable=False)]
SceneDir = Annotated[Path, typer.Argument(help="The scene's folder: OUTPUT/scenes/SCENE.")]
RunDir = Annotated[Path, typer.Argument(help="The run's folder: OUTPUT/runs/SCENE/RUN.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A config key. May be repeated."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Default: the cores that this process may use.")
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda, as in a run.")]
Log = Annotated[
    Path | None,
    typer.Option(help="Write output here, leaving warnings, errors and progress on the terminal."),
]


def _loaded(plugins: list[str] | None) -> list[str] | None:
    for plugin in plugins or []:
        load_plugin(plugin)
    return plugins


Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", callback=_loaded, help="A file or module that registers a method."),
]


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Values stay text, as the config model knows which are numbers. KEY:=VALUE takes JSON."""
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}", "has no value", "Write it as KEY=VALUE")
        if not key.endswith(":"):
            settings[key] = None if value == "null" else value
            continue
        try:
            settings[key[:-1]] = json.loads(value)
        except ValueError:
            raise InputError(f"--set {assignment}", "is not JSON", "Write = for :=") from None
    return settings


def run_settings(folder: RunFolder, keys: dict[str, Any]) -> tuple[Method, int]:
    """And the edition of the presets, which is the folder's unless the keys name one."""
    edition = str(keys.get("edition") or run_edition(folder)).strip()
    if edition not in (known := [*map(str, EDITIONS)]):
        raise InputError("--set", f"`edition` cannot be {edition!r}", f"Use {' or '.join(known)}")
    own = {key: value for key, value in keys.items() if key != "edition"}
    return parse_run(own, "--set", int(edition)), int(edition)


def segment_settings(
    folder: RunFolder, keys: dict[str, Any], is_coarse: bool = False
) -> tuple[Method, int]:
    """As `run_settings`, for a stage that follows `partition`.

    By hand, the coarse stage may be left out unless the keys call for it.
    """
    keys = {"strategy": "segments"} | keys
    settings, edition = run_settings(folder, keys)
    if is_coarse and not settings.coarse_steps:
        raise InputError("--set", "this run has no coarse stage", "Add --set coarse_steps=auto")
    if settings.coarse_steps and not (is_coarse or "coarse_steps" in keys):
        with suppress(InputError):
            if not folder.coarse.root.exists():
                settings, _ = run_settings(folder, keys | {"coarse_steps": 0})
                logging.getLogger(__name__).warning(
                    "`nerfcore coarse` has not been run, so this run has `coarse_steps: 0`"
                )
    return settings, edition


def allotted_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = (os.environ.get(name, "") for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"))
    return max(1, min([cores or 1, *(int(limit) for limit in limits if limit.isdecimal())]))
