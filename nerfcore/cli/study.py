"""`nerfcore run`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from nerfcore.capture.files import VIDEOS, suffix
from nerfcore.cli.options import Assignments, parse_assignments
from nerfcore.config.base import unknown
from nerfcore.config.folders import StudyFolder
from nerfcore.config.presets import MODELS
from nerfcore.config.scene import SceneSettings
from nerfcore.config.study import parse_study
from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.study import invocation
from nerfcore.study.launch import run_snakemake

_DRY_RUN = {"-n", "--dry-run", "--dryrun"}


def run(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(help="A capture's folder, a video, or a config file.")],
    out: Annotated[
        Path | None, typer.Option(help="The output folder. Default: the config's, or results.")
    ] = None,
    keys: Assignments = None,
) -> None:
    """Run a whole study. Options that are not listed here go to Snakemake.

    A capture gets one `quick` run, named after its model. --set changes its scene and run keys.
    """
    is_capture = path.is_dir() or (path.is_file() and suffix(path.name) in VIDEOS)
    if is_capture:
        config, source = _capture_config(path, parse_assignments(keys)), "--set"
    elif path.suffix.lower() not in (".yaml", ".yml", ".json"):
        cause = "is no folder, video or YAML file" if path.exists() else "no such folder"
        raise InputError(path, cause, "Name a folder of photos, or a config file")
    elif keys:
        raise InputError("--set", "applies to a capture, not a config", f"Edit {path} instead")
    else:
        config, source = read_config(path), str(path)
    if out is not None:
        config["output"] = str(out)
    study = parse_study(config, source)
    overrides = {} if out is None else {"output": str(out)}
    own = [f"--set={key}" for key in keys or []] + [f"--out={out}" for _ in overrides]
    files = [] if is_capture else [str(path)]
    start = ["nerfcore", "run", str(path), *own]
    invocation.outer_command = invocation.Command(start, context.args, files, overrides)
    with tempfile.NamedTemporaryFile("w", prefix="nerfcore-", suffix=".json") as file:
        json.dump(config, file)
        file.flush()
        if code := run_snakemake(Path(file.name), study.output, context.args):
            raise typer.Exit(code)
    table = StudyFolder(study.output).table_files["md"]
    if table.is_file() and not _DRY_RUN & set(context.args):
        print(f"\n{table}:\n\n{table.read_text(encoding='utf-8')}")


def _capture_config(capture: Path, settings: dict[str, Any]) -> dict[str, Any]:
    scene: dict[str, Any] = {"path": str(capture)}
    run: dict[str, Any] = {"model": "splat", "preset": "quick"}
    known = [
        *SceneSettings.model_fields,
        *(k for kind in MODELS.values() for k in kind.model_fields),
    ]
    for key, value in settings.items():
        if key not in known:
            raise unknown("--set", "key", key, known)
        (scene if key in SceneSettings.model_fields else run)[key] = value
    name = capture.resolve().name if capture.is_dir() else capture.stem
    name = name.lstrip(".").translate(str.maketrans("{}", "()")) or "scene"
    return {"scenes": {name: scene}, "runs": {run["model"]: run}}
