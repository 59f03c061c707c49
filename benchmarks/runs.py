"""What the benchmarks share: preparing a scene, and training on it with the real command."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from nerfcore.config.folders import RunFolder, SceneFolder, StudyFolder
from nerfcore.store.records import Record
from nerfcore.store.results import METRICS, TRAINING

NERFCORE = [sys.executable, "-m", "nerfcore"]
DATA = Path(os.environ.get("NERFCORE_DATA", Path(__file__).parents[2] / "shared/data"))


def real_capture(name: str) -> Path | None:
    if (DATA / name).is_dir():
        return DATA / name
    print(f"{name} is not in the folder that NERFCORE_DATA names, so the built-in scene serves.")
    return None


def prepare(
    capture: Path | None, folder: Path, max_size: int = 100_000, keys: Record | None = None
) -> SceneFolder:
    source = {"path": str(capture.resolve())} if capture else {"builtin": "still-life"}
    source |= keys or {}
    config = {"scenes": {"scene": source | {"max_size": max_size}}, "runs": {"unused": {}}}
    (folder / "study.json").write_text(json.dumps(config | {"output": str(folder / "out")}))
    scene = StudyFolder(folder / "out").scene("scene")
    command = [*NERFCORE, "run", "study.json", str(scene.manifest), "--quiet", "all"]
    subprocess.run(command, cwd=folder, check=True)
    return scene


def train(
    scene: SceneFolder,
    folder: Path,
    keys: Record,
    *options: str,
    program: Sequence[str] = NERFCORE,
    **variables: str,
) -> Record:
    """The run's train.json."""
    _quietly(
        "train", str(scene.root), str(folder), *_flags(keys), *options, program=program, **variables
    )
    return TRAINING.read(RunFolder(folder).training)


def train_segments(scene: SceneFolder, folder: Path, keys: Record) -> None:
    arguments = str(scene.root), str(folder), *_flags(keys)
    _quietly("partition", *arguments)
    if keys.get("model", "splat") == "splat":
        _quietly("coarse", *arguments)
    for number in range(keys["segments"]):
        _quietly("train", *arguments, f"--segment={number}")
    _quietly("fuse", *arguments)


def score(scene: SceneFolder, folder: Path) -> float:
    _quietly("evaluate", str(scene.root), str(folder))
    return float(METRICS.read(RunFolder(folder).metrics)["psnr"])


def _flags(keys: Record) -> list[str]:
    return [f"--set={key}={value}" for key, value in keys.items()]


def _quietly(*arguments: str, program: Sequence[str] = NERFCORE, **variables: str) -> None:
    command, environment = [*program, *arguments], os.environ | variables
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
