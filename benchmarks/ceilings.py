"""How near the CPU's hot kernels come to this machine's arithmetic and memory.

Operations are counted from cuda_ext/math/, with a multiply-add as two, for the elements that need
them: idle lanes, sorting and transposing count against a kernel. Bytes are the fewest that it must
read and write, so a kernel whose data stay in the caches can pass the memory's ceiling.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the nerfcore command does

import numpy as np
import torch
from runs import prepare, real_capture, train
from torch import Tensor

from nerfcore.cache.reader import Cache
from nerfcore.cli.options import allotted_threads
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.formats.ply import read_ply
from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.interface import AdamStep, Target
from nerfcore.methods.splat.files import splats_from
from nerfcore.train.process import keep_freed_memory

BLACK = 0.0, 0.0, 0.0


def seconds(work: Callable[[], object], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def machine() -> tuple[float, float]:
    """Operations a second in a large matrix product, and bytes a second in a large update."""
    square, (values, steps) = torch.rand(2048, 2048), torch.ones(2, 1 << 26)
    products = (lambda: square @ square), (lambda: np.matmul(square.numpy(), square.numpy()))
    operations = 2 * 2048**3 / min(seconds(product, 5) for product in products)
    return operations, 3 * values.nbytes / seconds(lambda: values.add_(steps), 5)


def contributions(screen: Tensor, camera: Camera) -> float:
    """How often a splat adds to a pixel, estimated by brute force on some of the pixels."""
    screen = screen[screen[:, layout.OPACITY] > 0]
    screen = screen[screen[:, layout.DEPTH].argsort()]
    (xx, xy, yy), counts = screen[:, layout.CONIC].T, []
    for pixel in torch.rand(500, 2) * torch.tensor([camera.width, camera.height]):
        x, y = (screen[:, layout.CENTER] - pixel).T
        alpha = screen[:, layout.OPACITY] * (-(xx * x * x + yy * y * y) / 2 - xy * x * y).exp()
        left = (1 - alpha[alpha >= layout.MIN_ALPHA].clamp(max=layout.MAX_ALPHA)).cumprod(0)
        counts.append(int((left >= layout.MIN_TRANSMITTANCE).sum()))
    return statistics.fmean(counts) * camera.width * camera.height


def report(scene: SceneFolder, run: RunFolder) -> None:
    kernels, cache = load_kernels("cpu", allotted_threads()), Cache(scene)
    table, view = (
        splats_from(read_ply(run.splats), kernels.device).parameters,
        cache.read(cache.training[0]),
    )
    camera, rows = view.camera, range(view.camera.height)
    target, step = (
        Target(view.pixels, view.valid, BLACK),
        AdamStep(1, [0.0] * 64, sparse=True, shared=45),
    )
    moments = table.new_zeros(len(table), 16), table.new_zeros(len(table), 16)
    screen = kernels.project(table, camera, 3)
    raster = kernels.rasterize(screen, camera.width, rows, BLACK)
    d_image = kernels.photometric_loss(raster.image, target, rows, 0.8, 0.2)[1]
    d_screen = kernels.rasterize_backward(raster, d_image)
    seen, moved = int(screen.any(1).sum()), int(d_screen.any(1).sum())
    blends, values = contributions(screen, camera), d_image.numel()
    work: dict[str, tuple[Callable[[], object], float, float]] = {  # with operations, and bytes
        "Projection": (
            lambda: kernels.project(table, camera, 3),
            459 * seen,
            64 * len(table) + 192 * seen + screen.nbytes,
        ),
        "Binning and blending": (
            lambda: kernels.rasterize(screen, camera.width, rows, BLACK),
            39 * blends,
            screen.nbytes + 4 * values,
        ),
        "L1 + SSIM": (
            lambda: kernels.photometric_loss(raster.image, target, rows, 0.8, 0.2),
            274 * values,
            9 * values,
        ),
        "Blending, backward": (
            lambda: kernels.rasterize_backward(raster, d_image),
            79 * blends,
            2 * screen.nbytes + 8 * values,
        ),
        "Projection, backward, with Adam": (
            lambda: kernels.project_update(table, camera, 3, d_screen, moments, step),
            (987 + 14 * 14 + 5 * 45) * moved,
            screen.nbytes + 2 * (256 + 128) * moved,
        ),
    }
    times = {name: seconds(call) for name, (call, _, _) in work.items()}
    arithmetic, memory = machine()
    print(f"\n{kernels.description}: {arithmetic / 1e9:.0f} GFLOP/s and {memory / 1e9:.0f} GB/s")
    print(f"{len(table):,} splats, {3 * blends / values:.0f} of them in each pixel")
    print("| Kernel | ms | Of the arithmetic | Of the memory |")
    for name, (_, operations, size) in work.items():
        shares = operations / times[name] / arithmetic, size / times[name] / memory
        print(f"| {name} | {1000 * times[name]:.1f} | {shares[0]:.0%} | {shares[1]:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", nargs=2, type=Path, metavar=("SCENE", "RUN"))
    keep_freed_memory()
    torch.manual_seed(0)
    if given := parser.parse_args().trained:
        report(SceneFolder(given[0]), RunFolder(given[1]))
        return
    with tempfile.TemporaryDirectory() as name:
        scene, run = prepare(real_capture("fox-posed"), Path(name)), Path(name) / "run"
        train(scene, run, {"preset": "quick"})
        report(scene, RunFolder(run))


if __name__ == "__main__":
    main()
