"""How long Snakemake takes to plan a large study for a cluster, beside the smallest one."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from runs import NERFCORE

PHOTOS = 200
RUNS = {
    "splat": {},
    "wide": {"strategy": "grendel", "nodes": 2, "ranks_per_node": 4, "batch_size": 8},
    "field": {"model": "hashgrid", "strategy": "ddp", "ranks_per_node": 4},
    "voxels": {"model": "voxels"},
    "tiled": {"strategy": "segments", "segments": 4},
}


def seconds_to_plan(folder: Path, scenes: int) -> float:
    """Planning reads no photo, so empty files serve."""
    for scene in range(scenes):
        (folder / str(scene)).mkdir(exist_ok=True)
        for photo in range(PHOTOS):
            (folder / f"{scene}/{photo}.jpg").touch()
    config = {"scenes": {f"scene-{n}": {"path": str(n)} for n in range(scenes)}, "runs": RUNS}
    (folder / "study.json").write_text(json.dumps(config))
    command = [*NERFCORE, "run", "study.json", "--profile", "slurm", "--dry-run"]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        one, many = (seconds_to_plan(Path(scratch), scenes) for scenes in (1, 200))
    print(f"A dry run of {len(RUNS)} runs on scenes of {PHOTOS} photos:")
    print(f"  1 scene {one:.1f} s, 200 scenes {many:.1f} s ({many / one:.1f} times as long)")
