"""Small training runs, in this process."""

import json

import pytest

from nerfcore.config.folders import COARSE, RunFolder
from nerfcore.evaluate.stage import evaluate
from nerfcore.methods.registry import parse_run
from nerfcore.segments.fuse import fuse
from nerfcore.segments.partition import partition
from nerfcore.train.stage import train

_EVERY_MODEL = {"preset": "quick", "checkpoint_every": 45, "device": "cpu"}
_HASH = {"hash_levels": 6, "hash_log2_size": 13, "hash_resolution": 128, "sh_degree": 3}
_FIELD = {"steps": 100, "target_samples": 4096, "grid_resolution": 16, "march_steps": 96}
_SMALL = {
    "splat": {"steps": 200, "max_gaussians": 1500},
    "hashgrid": _FIELD | _HASH,
    "voxels": _FIELD | {"voxel_resolution": 48},
    "mlp": _FIELD | {"mlp_depth": 3, "mlp_width": 32},
    "dynamic": _FIELD | _HASH | {"mlp_depth": 3, "mlp_width": 32, "progressive_resolution": 2},
}


def small(**keys):
    return _EVERY_MODEL | _SMALL.get(keys.get("model", "splat"), {}) | keys


class Crash(Exception):
    pass


def trained(scene, folder, threads=2, report=lambda _: None, **keys):
    folder = RunFolder(folder)
    train(scene, folder, parse_run(small(**keys), "test"), threads, report)
    return folder


def retrains(scene, folder, **keys):
    """Whether running the stage again takes any step."""
    steps = []
    trained(scene, folder, report=steps.append, **keys)
    return bool(steps)


def segmented(scene, folder, **keys):
    run, folder = parse_run(small(strategy="segments", **keys), "test"), RunFolder(folder)
    partition(scene, folder, run)
    cells = json.loads(folder.partition.read_text())["cells"]
    for number in [*[COARSE] * bool(run.coarse_steps), *range(len(cells))]:
        train(scene, folder, run, 2, segment=number)
    fuse(scene, folder, run)
    return folder, run


def crashed(scene, folder, after, **keys):
    def crash(progress):
        if progress.step > after:
            raise Crash

    with pytest.raises(Crash):
        trained(scene, folder, report=crash, **keys)


def record(folder):
    return json.loads(folder.training.read_text())


def scored(scene, folder):
    evaluate(scene, folder, "cpu", 2)
    return json.loads(folder.metrics.read_text())["psnr"]
