"""Keeps what a release stored, for test_released.py: `python make.py NAME`, with that release
installed and its tests/ on PYTHONPATH.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import yaml

from nerfcore.methods.registry import known_methods, parse_run

from support.captures import colmap_capture, true_model
from support.workflow import snakemake

SPLATS = {"steps": 40, "max_gaussians": 64, "sh_degree": 1, "checkpoint_every": 20}
FIELD = {"model": "hashgrid", "steps": 20, "checkpoint_every": 10, "target_samples": 2048}
FIELD |= {"hash_levels": 2, "hash_log2_size": 8, "grid_resolution": 8}
RUNS = {
    "quick": SPLATS | {"preset": "quick"},
    "half-quick": SPLATS | {"preset": "quick", "seed": 1},
    "half-full": SPLATS,
    "half-field": FIELD | {"preset": "quick"},
}


def main(name):
    here = Path(__file__).parent.absolute()
    presets = {
        f"{preset} {model}": parse_run({"preset": preset, "model": model}, "").changed()
        for preset in ("quick", "full", "paper")
        for model, kind in known_methods().items()
        if kind.has_presets
    }
    (here / f"{name}.json").write_text(json.dumps(presets, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        colmap_capture(folder / "capture", true_model(points=60))
        for path in folder.rglob("*"):
            os.utime(path, (1e9, 1e9))  # an archive keeps whole seconds exactly
        scenes = {"scene": {"path": "capture", "max_size": 32}}
        config = {"scenes": scenes, "runs": RUNS, "lpips": []}
        metrics = [f"results/runs/scene/{run}/metrics.json" for run in RUNS]
        snakemake(folder, config, *metrics)
        for run in folder.glob("results/runs/scene/half-*"):
            # As if it had been killed before its last checkpoint.
            *_, last = sorted(run.glob("checkpoints/*"))
            for path in [last, *(path for path in run.iterdir() if path.name != "checkpoints")]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.rmtree(folder / "results/logs")
        (folder / "results/.nerfcore/invocation.json").unlink()  # it names this machine's paths
        (folder / "my.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        with tarfile.open(here / f"{name}.tar.xz", "w:xz") as archive:
            for part in ("my.yaml", "capture", "results"):
                archive.add(folder / part, part)


if __name__ == "__main__":
    main(sys.argv[1])
