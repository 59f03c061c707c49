"""The time of a large study's dry run when it is finished, and when nothing is done yet."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runs import NERFCORE

from nerfcore.synthetic import write_moving_capture

PHOTOS = 200
_FEW = {"preset": "quick", "steps": 4, "device": "cpu"}
_SPLATS = _FEW | {"max_gaussians": 100, "random_points": 100}
_FIELD = _FEW | {"target_samples": 1024, "grid_resolution": 8, "march_steps": 32}
RUNS = {
    "splat": _SPLATS,
    "mcmc": _SPLATS | {"densify": "mcmc"},
    "field": _FIELD | {"model": "hashgrid", "hash_levels": 2, "hash_log2_size": 8},
    "voxels": _FIELD | {"model": "voxels", "voxel_resolution": 16},
    "tiled": _SPLATS | {"strategy": "segments", "segments": 4},
}


def seconds(
    folder: Path, scenes: int, *options: str, program: list[str] = NERFCORE
) -> tuple[float, str]:
    config = {
        "scenes": {str(n): {"path": str(n)} for n in range(scenes)},
        "runs": RUNS,
        "lpips": [],
    }
    (folder / "study.json").write_text(json.dumps(config))
    command, start = [*program, "run", "study.json", *options], time.perf_counter()
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start, result.stdout + result.stderr


def finish(folder: Path, scenes: int) -> None:
    """One scene is really made, and the others are links to its files."""
    (folder / "0").mkdir()
    write_moving_capture(folder / "0", views=PHOTOS, width=32, threads=2)
    seconds(folder, 1)
    for parent in (folder, folder / "results/scenes", folder / "results/runs"):
        for scene in range(1, scenes):
            shutil.copytree(parent / "0", parent / str(scene), copy_function=os.link)
    seconds(folder, scenes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="that plans the baseline")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder whose finished study is not redone")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, other = given.keep or Path(scratch), [given.python, "-P", "-m", "nerfcore"]
        if not (folder / "results").exists():
            finish(folder, given.scenes)
        baseline, _ = seconds(
            folder, given.scenes, "--out=new", "--profile=slurm", "-n", program=other
        )
        finished, output = seconds(folder, given.scenes, "--profile=slurm", "-n")
    assert "Nothing to be done" in output
    print(f"{len(RUNS)} runs on {given.scenes} scenes of {PHOTOS} photos:")
    print(f"  from nothing {baseline:.1f} s, finished {finished:.1f} s: {finished / baseline:.2f}x")


if __name__ == "__main__":
    main()
