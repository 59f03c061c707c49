"""The time of one splat training step, beside a peer's on the same splats in the same run.

Both train the capture's own points at full resolution, with constant colour and no densification,
on all cores, for the same number of steps. Start-up and the final save are left out of both.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from runs import prepare, real_capture, train

from nerfcore.cache.reader import Cache
from nerfcore.cli.options import allotted_threads
from nerfcore.config.folders import SceneFolder
from nerfcore.kernels.cpu import ISA_VARIABLE, instruction_sets
from nerfcore.kernels.reference import ReferenceKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.trainer import SplatTrainer
from nerfcore.parallel.ranks import Ranks

STEPS = 100
REPEATS = 3
SETTINGS = {"preset": "paper", "densify": "none", "sh_degree": 0, "steps": STEPS}


@dataclass(frozen=True)
class Timing:
    name: str
    step_seconds: float
    peak_bytes: int | None = None
    phases: dict[str, float] = field(default_factory=dict)


def time_nerfcore(scene: SceneFolder, isa: str, threads: int) -> Timing:
    """The median of a few runs of the real command."""
    timings = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            record = train(
                scene, Path(folder), SETTINGS, f"--threads={threads}", **{ISA_VARIABLE: isa}
            )
        phases = {name: s / STEPS for name, s in record["phases"].items() if name != "checkpoint"}
        name = f"nerfcore, {isa}, {threads} thread{'s' * (threads > 1)}"
        timings.append(Timing(name, sum(phases.values()), record["peak_memory_bytes"], phases))
    return sorted(timings, key=lambda timing: timing.step_seconds)[REPEATS // 2]


def time_opensplat(program: Path, capture: Path, folder: Path) -> Timing:
    # It insists on a degree above 0, but stays at 0 until step 1,000.
    options = f"--cpu -n {STEPS} --num-downscales 0 --sh-degree 1 --warmup-length {10 * STEPS}"
    command = [str(program), str(capture), "-o", str(folder / "peer.ply"), *options.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        times = [time.perf_counter() for line in process.stdout if line.startswith("Step ")]
        _, status, usage = os.wait4(process.pid, 0)
    if status or len(times) != STEPS:
        sys.exit(f"{program} stopped after {len(times)} of {STEPS} steps")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing("OpenSplat, CPU", (times[-1] - times[0]) / (STEPS - 1), peak)


def time_reference(cache: Cache, steps: int = 3) -> Timing:
    run = SplatMethod.model_validate(SETTINGS)
    trainer = SplatTrainer(cache, run, ReferenceKernels(), Ranks(Stopwatch()))
    views = [cache.read(view) for view in cache.training[:steps]]
    start = time.perf_counter()
    for step, view in enumerate(views):
        trainer.step.update(range(step, step + 1), [view])
    return Timing("torch reference, float32", (time.perf_counter() - start) / len(views))


def report(peer: Timing, ours: list[Timing]) -> None:
    print(f"\n{'':34}{'ms a step':>10}{'speed-up':>10}{'peak MB':>9}")
    for timing in [peer, *ours]:
        peak = f"{timing.peak_bytes / 1e6:.0f}" if timing.peak_bytes else "-"
        ratio = peer.step_seconds / timing.step_seconds
        print(f"{timing.name:34}{1000 * timing.step_seconds:10.1f}{ratio:9.1f}x{peak:>9}")
    phases = ", ".join(f"{name} {1000 * s:.2f}" for name, s in ours[0].phases.items())
    print(f"\n{ours[0].name}, in ms: {phases}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opensplat", type=Path, default=os.environ.get("OPENSPLAT"))
    parser.add_argument("--capture", type=Path, help="a COLMAP capture; default: fox-posed")
    arguments = parser.parse_args()
    capture, program = arguments.capture or real_capture("fox-posed"), arguments.opensplat
    if program and not (capture and os.access(program, os.X_OK)):
        parser.error("OPENSPLAT must name that program, and CAPTURE a COLMAP capture for it")
    if not program:
        print("OPENSPLAT was not given, so the peer is nerfcore's own plain-torch reference.")

    with tempfile.TemporaryDirectory() as name:
        scene = prepare(capture, Path(name))
        cache, threads = Cache(scene), allotted_threads()
        camera = cache.cameras[0]
        print(
            f"{capture.name if capture else 'The built-in scene'}: {len(cache.points):,} splats, "
            f"{camera.width}x{camera.height} pixels, {STEPS} steps, {threads} cores"
        )
        widest, *narrower = reversed(instruction_sets())
        cases = dict.fromkeys([(widest, threads), (widest, 1), *((i, threads) for i in narrower)])
        ours = [time_nerfcore(scene, *case) for case in cases]
        peer = time_opensplat(program, capture, Path(name)) if program else time_reference(cache)
    report(peer, ours)


if __name__ == "__main__":
    main()
