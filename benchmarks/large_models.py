"""What splats outside the view cost a step, and the memory that a million splats take.

Each model is `fox-posed` briefly trained, with copies of it that stand where no camera looks.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from runs import prepare, real_capture, train

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.formats.ply import SplatArrays, read_ply, write_ply_parts
from nerfcore.store.records import Record

STEPS = 200
IN_VIEW = 100_000


def with_copies(splats: SplatArrays, shifts: list[np.ndarray], path: Path) -> Path:
    parts = [replace(splats, means=splats.means + np.float32(shift)) for shift in shifts]
    write_ply_parts(path, len(parts) * len(splats.means), splats.harmonics.shape[1], parts)
    return path


def unseen_places(cache: Cache, count: int) -> list[np.ndarray]:
    """Shifts that take the scene far from every camera's axis."""
    directions = np.random.default_rng(0).normal(size=(2000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    nearest = (directions @ np.array([camera.forward for camera in cache.cameras]).T).max(axis=1)
    return [(10 + 5 * k) * cache.bounds.depth * directions[nearest.argmin()] for k in range(count)]


def compare(scene: SceneFolder, models: list[Path], keys: Record, turns: int) -> None:
    """The models take turns, as a shared machine's speed drifts."""
    times, last = np.zeros((turns, len(models))), {}
    for turn, number in np.ndindex(times.shape):
        with tempfile.TemporaryDirectory() as run:
            last[number] = record = train(scene, Path(run), keys | {"init_from": models[number]})
        times[turn, number] = (record["seconds"] - record["phases"]["checkpoint"]) / STEPS
    print(f"\nsparse_adam: {keys['sparse_adam']}\n| Splats | ms a step | Slower by | Peak MB |")
    for number, record in last.items():
        print(
            f"| {record['counts']['splats']:,} | {1000 * np.median(times[:, number]):.1f} "
            f"| {np.median(times[:, number] / times[:, 0]) - 1:.0%} "
            f"| {record['peak_memory_bytes'] / 1e6:,.0f} |",
            flush=True,
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scene = prepare(real_capture("fox-posed"), folder)
        keys = {"preset": "quick", "steps": 500, "max_gaussians": IN_VIEW}
        train(scene, folder / "seen", keys)
        splats, places = (
            read_ply(RunFolder(folder / "seen").splats),
            unseen_places(Cache(scene), 10),
        )
        models = [
            with_copies(splats, [np.zeros(3), *places[:count]], folder / f"{count}.ply")
            for count in (0, 10)
        ]
        keys |= {"steps": STEPS, "progressive_resolution": 0, "max_gaussians": 2_000_000}

        for sparse, turns in ((True, 5), (False, 1)):
            compare(scene, models, keys | {"densify": "none", "sparse_adam": sparse}, turns)

        start = with_copies(splats, [np.zeros(3), *places[:8]], folder / "start.ply")
        own = keys | {"init_from": start, "max_gaussians": 1_000_000}
        record = train(scene, folder / "run", own | {"steps": 60})
        print(
            f"Densifying up to {record['counts']['splats']:,} splats, with a checkpoint and the "
            f"export, peaks at {record['peak_memory_bytes'] / 1e6:,.0f} MB."
        )


if __name__ == "__main__":
    main()
