"""How many atomic additions each way of accumulating issues for one trained view.

The emulator counts them exactly. They are counts and not times: `make gpu-check` has the times.
"""

import argparse
import tempfile
from pathlib import Path

from runs import prepare, real_capture, train

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.formats.ply import read_ply
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.cuda.accumulation import Accumulation
from nerfcore.kernels.cuda.emulator import Emulator
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.interface import Target
from nerfcore.methods.splat.files import splats_from

BLACK = 0.0, 0.0, 0.0
THRESHOLDS = 0, 2, 4, 8, 12, 16, 20, 24, 28, 32
WAYS = [
    Accumulation("atomic"),
    *(Accumulation("butterfly", threshold) for threshold in THRESHOLDS),
    *(Accumulation("serialized", threshold) for threshold in (0, 16, 32)),
    Accumulation("bucketed"),
]


def count(scene: SceneFolder, run: RunFolder) -> None:
    cache, cpu = Cache(scene), CpuKernels(1)
    view, splats = cache.read(cache.training[0]), splats_from(read_ply(run.splats), cpu.device)
    camera, rows = view.camera, range(view.camera.height)
    screen = cpu.project(splats.parameters, camera, splats.degree)
    raster = cpu.rasterize(screen, camera.width, rows, BLACK)
    target = Target(view.pixels, view.valid, BLACK)
    _, d_image = cpu.photometric_loss(raster.image, target, rows, 0.8, 0.2)
    expected, baseline = cpu.rasterize_backward(raster, d_image), 0

    print(f"\n{view.name}: {len(splats):,} splats, {camera.width}x{camera.height} pixels")
    print(f"{'':16}{'atomics':>13}{'times fewer':>13}{'differs from the CPU by':>26}")
    for way in WAYS:
        emulator = Emulator()
        kernels = CudaKernels(emulator, *way)
        raster = kernels.rasterize(screen, camera.width, rows, BLACK)
        difference = (kernels.rasterize_backward(raster, d_image) - expected).norm(dim=0)
        atomics, worst = emulator.atomics.total(), (difference / expected.norm(dim=0)).max()
        baseline = baseline or atomics
        print(f"{way!s:16}{atomics:13,}{baseline / atomics:13.1f}{worst:26.0e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trained", nargs=2, type=Path, metavar=("SCENE", "RUN"), help="default: trains fox-posed"
    )
    if trained := parser.parse_args().trained:
        count(SceneFolder(trained[0]), RunFolder(trained[1]))
        return
    with tempfile.TemporaryDirectory() as name:
        scene, run = prepare(real_capture("fox-posed"), Path(name)), Path(name) / "run"
        train(scene, run, {"preset": "quick", "device": "cpu"})
        count(scene, RunFolder(run))


if __name__ == "__main__":
    main()
