"""The peak memory of survey products, on a made-up site and on one of ten times its area."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from runs import NERFCORE

from nerfcore.cache.writer import ViewData, write_cache
from nerfcore.capture.georeference.frame import earth_frame
from nerfcore.config.folders import SceneFolder
from nerfcore.config.products import FILES
from nerfcore.formats.ply import write_ply_parts
from nerfcore.formats.splat_arrays import SplatArrays, decoded_splats
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.store.results import FRAME

_SIDE, _SPLATS = 200, 800_000  # of the small site, in metres. They overflow the renderer's cache
_ALTITUDE, _SPACING, _PHOTO = 60, 25, (400, 300)


def ground(count: int, side: float, random: np.random.Generator) -> Float64:
    x, y = random.uniform(0, side, (2, count))
    return np.column_stack([x, y, 3 * np.sin(x / 17) * np.cos(y / 23)])


def write_site(folder: Path, area: int) -> None:
    side, random, scene = _SIDE * area**0.5, np.random.default_rng(0), SceneFolder(folder)

    def splats() -> Iterator[SplatArrays]:
        for _ in range(10 * area):
            count = _SPLATS // 10
            scales = np.tile(np.log([0.25, 0.25, 0.01]), (count, 1))
            shapes = scales, np.tile([1.0, 0, 0, 0], (count, 1)), np.full(count, 2.0)
            colors = random.normal(0, 0.3, (count, 16, 3))
            yield decoded_splats(ground(count, side, random), *shapes, colors)

    write_ply_parts(folder / "model.ply", _SPLATS * area, 16, splats())
    eyes = np.mgrid[_SPACING / 2 : side : _SPACING, _SPACING / 2 : side : _SPACING].reshape(2, -1).T
    cameras = (Camera.looking_at((*xy, _ALTITUDE), (*xy, 0), (0, 1, 0), _PHOTO) for xy in eyes)
    pixels = random.integers(256, size=(*_PHOTO[::-1], 3), dtype=np.uint8)
    views = (ViewData(f"{n:05}", own, False, pixels, None) for n, own in enumerate(cameras))
    points = ground(20_000 * area, side, random)
    write_cache(scene, views, points, np.zeros(points.shape, np.uint8), {})
    FRAME.write(scene.frame, earth_frame((47.0, 15.0, 400.0)))


def measured(command: list[str]) -> tuple[float, float]:
    """Megabytes and seconds."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_maxrss / 1024, time.perf_counter() - start


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_site(Path(sys.argv[1]), int(sys.argv[2]))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        sites = {area: Path(scratch) / str(area) for area in (1, 10)}
        for area, folder in sites.items():  # apart, as a child starts with its parent's peak
            subprocess.run([sys.executable, __file__, str(folder), str(area)], check=True)
        for name in ("mesh", "orthophoto"):  # `points` and `elevation` are made as these are
            (small, quick), (large, slow) = (
                measured(
                    [*NERFCORE, name, f"{f}/model.ply", f"--scene={f}", f"--out={f}/{FILES[name]}"]
                )
                for f in sites.values()
            )
            times = f"{quick:.0f} s and {slow:.0f} s"
            print(
                f"{name}: {small:.0f} MB and {large:.0f} MB ({large / small:.2f}x), in {times}",
                flush=True,
            )
