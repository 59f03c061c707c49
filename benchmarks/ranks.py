"""Grendel and DDP: speed, traffic, balance and quality. Name the parts to run, or none for all."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import fmean

import numpy as np
from runs import prepare, real_capture, score, train

from nerfcore.cache.writer import ViewData, write_cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.geometry.camera import Camera
from nerfcore.store.records import Record

QUICK = {"preset": "quick"}


def on(ranks: int, strategy: str = "grendel") -> Record:
    return {"strategy": strategy, "ranks_per_node": ranks}


def speed(folder: Path) -> None:
    """With one thread a rank, beside two unrelated runs at once: the most that the cores give."""
    scene = prepare(real_capture("fox-posed"), folder)
    train(scene, folder / "grown", QUICK | {"steps": 400})
    numbers = count()

    def rate(keys: Record) -> float:
        threads = f"--threads={keys.get('ranks_per_node', 1)}"
        record = train(scene, folder / str(next(numbers)), keys, threads)
        return float(record["steps"] / (record["seconds"] - record["phases"]["checkpoint"]))

    def unrelated(keys: Record) -> float:
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(rate, [keys, keys]))

    print(f"\nViews a second, over one rank's\n{'':16}grendel    ddp  unrelated  grendel on one")
    grown = {"init_from": RunFolder(folder / "grown").splats, "steps": 160}
    for name, start in (("starting cloud", {"steps": 240}), ("grown model", grown)):
        keys, turns = QUICK | start | {"densify": "none", "batch_size": 4}, []
        for _ in range(3):
            rates = rate(keys | on(2)), rate(keys | on(2, "ddp")), unrelated(keys)
            turns.append(np.divide([*rates, rate(keys | on(1))], rate(keys)))
        grendel, ddp, most, alone = np.median(turns, axis=0)
        print(f"{name:16}{grendel:7.2f}{ddp:7.2f}{most:11.2f}{alone:16.2f}", flush=True)


def traffic(folder: Path) -> None:
    scene = prepare(real_capture("seneca"), folder, max_size=400)
    record = train(scene, folder / "run", QUICK | on(4) | {"steps": 400, "batch_size": 4})
    sent, everything, state = (
        [rank[key] for rank in record["ranks"]]
        for key in ("exchange_bytes", "all_gather_bytes", "state_bytes")
    )
    print(f"\nOn 4 ranks it sends {sum(sent) / sum(everything):.1%} of an all-gather's bytes,")
    print(f"and the fullest rank holds {max(state) / sum(state):.1%} of the state.")


def balance(folder: Path) -> None:
    """40,000 splats in the top fifth of every view."""
    scene, random = SceneFolder(folder / "crowded"), np.random.default_rng(0)
    points = random.uniform((-2, -2, 3.9), (2, -1.2, 4.1), (40_000, 3))
    cameras = [
        Camera(480, 480, 480, 480, 240, 240, np.eye(3), np.array([x, 0, 0]))
        for x in np.linspace(-0.1, 0.1, 5)
    ]
    pixels = np.zeros((480, 480, 3), np.uint8)
    pixels[:96] = random.integers(256, size=(96, 480, 3))
    views = [ViewData(str(n), camera, n == 0, pixels, None) for n, camera in enumerate(cameras)]
    write_cache(scene, views, points, random.integers(256, size=points.shape, dtype=np.uint8), {})
    print("\nThe slowest of 2 ranks over their mean, on a crowded image")
    for balanced in (False, True):
        keys = on(2) | {"steps": 300, "densify": "none", "sh_degree": 0, "balance_pixels": balanced}
        busy = [rank["compute"] for rank in train(scene, folder / str(balanced), keys)["ranks"]]
        print(f"balance_pixels: {balanced!s:6}{max(busy) / fmean(busy):6.2f}")


def quality(folder: Path) -> None:
    scene = prepare(real_capture("fox-posed"), folder)
    print("\nPSNR after 7,000 views")
    four = {"batch_size": 4}
    for number, keys in enumerate([{}, four, four | on(2)]):
        train(scene, folder / str(number), QUICK | {"steps": 7000} | keys)
        print(f"{score(scene, folder / str(number)):.2f}  {keys or 'batch_size: 1'}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (speed, traffic, balance, quality)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"{min(unknown)} is not one of {', '.join(parts)}")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
