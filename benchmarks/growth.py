"""How pairs, caching and memory grow from 200 to 2,000 photos of a generated aerial survey."""

import json
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from runs import NERFCORE

from nerfcore.config.folders import RunFolder, SceneFolder

WIDTH, HEIGHT, STRIDE, FOCAL = 640, 480, 160, 600  # pixels; the ground lies FOCAL below
CELL = 16  # pixels, of the ground's random pattern


def fly(folder: Path, count: int) -> None:
    """With poses, and without GPS or any order: the hardest case for choosing pairs."""
    random, side = np.random.default_rng(0), math.isqrt(count - 1) + 1
    cells = (side * STRIDE + WIDTH) // CELL
    ground = Image.fromarray(random.integers(256, size=(cells, cells, 3), dtype=np.uint8))
    (folder / "images").mkdir(parents=True)
    frames = []
    for number, place in enumerate(random.permutation(count)):
        y, x = (STRIDE * int(index) for index in divmod(place, side))
        box = x / CELL, y / CELL, (x + WIDTH) / CELL, (y + HEIGHT) / CELL
        name, pose = f"images/{number}.jpg", np.eye(4)
        ground.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC, box).save(folder / name)
        pose[:3, 3] = x / FOCAL, -y / FOCAL, 1
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(json.dumps({"fl_x": FOCAL, "frames": frames}))


def measured(*arguments: object) -> tuple[float, float]:
    """A stage's seconds, and its peak memory in MB."""
    start, command = time.perf_counter(), [*NERFCORE, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def figures(folder: Path, count: int) -> dict[str, float]:
    capture, scene, run = (
        folder / "capture",
        SceneFolder(folder / "scene"),
        RunFolder(folder / "run"),
    )
    fly(capture, count)
    measured("ingest", capture, scene.root)
    measured("features", capture, scene.root, "--set=feature_size=160")
    pairing = measured("pairs", scene.root)
    measured("import", capture, scene.root)
    caching = measured("cache", capture, scene.root)
    keys = "preset=quick", "steps=300", "densify=none", "random_points=5000", "cache_memory_mb=64"
    training = measured("train", scene.root, run.root, *(f"--set={key}" for key in keys))
    return {
        "candidate pairs": len(json.loads(scene.pairs.read_text())["pairs"]),
        "choosing them, s": pairing[0],
        "caching, s": caching[0],
        "caching, peak MB": caching[1],
        "training, peak MB": training[1],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (figures(Path(scratch) / str(count), count) for count in (200, 2000))
    print(f"{'photos':20}{200:10}{2000:10}{'ratio':>8}")
    for name, value in few.items():
        print(f"{name:20}{value:10.1f}{many[name]:10.1f}{many[name] / value:8.2f}")
