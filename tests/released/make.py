"""Keeps what a release stored, for test_released.py: `python make.py NAME [PART ...]`, with that
release installed and its tests/ on PYTHONPATH. The parts are keys, half and finished.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from nerfcore.config.publishing import Publishing
from nerfcore.config.scene import Scene
from nerfcore.study.plan import parse_study

from support.captures import colmap_capture, save, shots, true_model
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
FINISHED = {
    "splat": RUNS["quick"] | {"scenes": ["scene"]},
    "field": RUNS["half-field"] | {"scenes": ["scene"]},
    "tiled": RUNS["quick"] | {"scenes": ["scene"], "strategy": "segments", "segments": 2},
    "later": RUNS["quick"] | {"scenes": ["scene"], "init_from": "splat"},
    "estimated": RUNS["quick"] | {"scenes": ["photos"]},
}
MODELS = "splat", "hashgrid", "voxels", "mlp", "dynamic"
HERE = Path(__file__).parent.absolute()


def parsed(**keys):
    return parse_study({"scenes": {"s": {"path": "s"}}, "runs": {"a": keys}}, "").runs["a"]


def defaults():
    kinds = {"scene": Scene, "publishing": Publishing}
    kinds |= {model: type(parsed(model=model)) for model in MODELS}
    return {name: kind.model_construct().model_dump(mode="json") for name, kind in kinds.items()}


def keys(name, folder):
    presets = {
        f"{preset} {model}": parsed(preset=preset, model=model).changed()
        for preset in ("quick", "full", "paper")
        for model in MODELS
    }
    (HERE / f"{name}-presets.json").write_text(json.dumps(presets, indent=1) + "\n")
    (HERE / f"{name}-defaults.json").write_text(json.dumps(defaults(), indent=1) + "\n")


def studied(folder, scenes, runs, *targets):
    colmap_capture(folder / "capture", true_model(points=60))
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))  # an archive keeps whole seconds exactly
    scenes = {"scene": {"path": "capture", "max_size": 32}} | scenes
    snakemake(folder, {"scenes": scenes, "runs": runs, "lpips": []}, *targets)
    shutil.rmtree(folder / ".snakemake")
    shutil.rmtree(folder / "results/logs")
    (folder / "results/.nerfcore/invocation.json").unlink()  # it names this machine's paths


def pack(folder, name):
    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)


def half(name, folder):
    studied(folder, {}, RUNS, *(f"results/runs/scene/{run}/metrics.json" for run in RUNS))
    for run in folder.glob("results/runs/scene/half-*"):
        # As if it had been killed before its last checkpoint.
        *_, last = sorted(run.glob("checkpoints/*"))
        for path in [last, *(path for path in run.iterdir() if path.name != "checkpoints")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    pack(folder, name)


def finished(name, folder):
    for camera, pixels in shots(20, 192):
        save(pixels, folder / "photos" / camera.name, quality=85)
    studied(folder, {"photos": {"path": "photos", "max_size": 32}}, FINISHED)
    # What is large, and what no later release may miss.
    for pattern in ("scenes/*/*.db", "report/*/", "**/checkpoints/", "tables/*.pdf"):
        for path in list(folder.glob(f"results/{pattern}")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    pack(folder, f"{name}-finished")


if __name__ == "__main__":
    for part in sys.argv[2:] or ("keys", "half", "finished"):
        with tempfile.TemporaryDirectory() as temporary:
            globals()[part](sys.argv[1], Path(temporary))
