"""Everything that only a GPU can show: `make gpu-check`. It needs no build and no network."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
_PATIENCE = 180  # seconds for any one command
NEEDED = {  # beside torch: a module, and the wheel that has it
    **{name: name for name in ("numpy", "scipy", "h5py", "safetensors", "pydantic", "typer")},
    **{name: name for name in ("rich", "filelock", "psutil", "pytest", "hypothesis")},
    **{"PIL": "pillow", "yaml": "pyyaml", "cuda": "cuda-bindings"},
}


@dataclass(frozen=True)
class Size:
    views: int
    width: int
    points: int
    runs: dict[str, dict[str, Any]]
    least_psnr: float
    repeats: int
    many_splats: int
    enlargement: int
    fields: tuple[int, int, int]  # rays, the hash table's log2 size, and voxels a side


FULL = Size(
    views=32,
    width=320,
    points=5000,
    runs={
        "splat": {"steps": 3000},
        "mcmc": {"steps": 3000, "densify": "mcmc"},
        "hashgrid": {"model": "hashgrid", "steps": 1000},
        "proposal": {"model": "hashgrid", "steps": 1000, "sampler": "proposal"},
        "bf16": {"model": "hashgrid", "steps": 1000, "precision": "bf16"},
        "voxels": {"model": "voxels", "steps": 1000},
    },
    least_psnr=18,
    repeats=20,
    many_splats=1_000_000,
    enlargement=5,
    fields=(8192, 19, 128),
)
_FEW_RAYS = {"batch_size": 16, "march_steps": 32, "grid_resolution": 8, "hash_log2_size": 10}
REHEARSAL = Size(
    views=9,
    width=32,
    points=100,
    runs={"splat": {"steps": 4}, "hashgrid": {"model": "hashgrid", "steps": 4, **_FEW_RAYS}},
    least_psnr=5,
    repeats=1,
    many_splats=300,
    enlargement=1,
    fields=(8, 10, 8),
)


class Check:
    def __init__(self, size: Size, folder: Path) -> None:
        from nerfcore.config.folders import StudyFolder

        self.size, self._study = size, StudyFolder(folder)
        self.scene, self.report = self._study.scene("builtin"), {}
        self._peers: list[Callable[[], None]] = []

    def parity(self) -> None:
        chosen = ["-k", "adam"] if self.size is REHEARSAL else []
        _python(
            "pytest",
            "-qp",
            "no:cacheprovider",
            "-mcuda",
            *chosen,
            "tests/kernels",
            "tests/cuda",
            "tests/splatting",
        )

    def training(self) -> None:
        from nerfcore.cli.options import allotted_threads
        from nerfcore.synthetic.true_cache import cache_builtin

        size = self.size
        cache_builtin(self.scene, size.views, size.width, size.points, allotted_threads())
        if failed := [name for name, keys in size.runs.items() if not self._trains(name, keys)]:
            raise AssertionError(f"these failed, or scored under {size.least_psnr} dB: {failed}")

    def ranks(self) -> None:
        """Over NCCL on every GPU there is, and on the emulator over gloo."""
        import torch

        count = 2 if self.size is REHEARSAL else torch.cuda.device_count()
        failed = []
        for name, strategy in (("splat", "ddp"), ("splat", "grendel"), ("hashgrid", "ddp")):
            keys = self.size.runs[name] | {"strategy": strategy, "ranks_per_node": count}
            keys |= {"batch_size": count} if name == "splat" else {}
            failed += [] if self._trains(f"{name}-{strategy}", keys) else [f"{name}-{strategy}"]
        if failed:
            raise AssertionError(
                f"these failed, or scored under {self.size.least_psnr} dB: {failed}"
            )

    def timing(self) -> None:
        import gpu_kernels

        from nerfcore.cache.reader import Cache
        from nerfcore.formats.ply import read_ply
        from nerfcore.kernels.backends import cuda_launcher
        from nerfcore.methods.splat.files import splats_from

        launcher, size = cuda_launcher("cuda"), self.size
        bench, view = gpu_kernels.Bench(launcher, size.repeats), Cache(self.scene).read(1)
        self.report |= {"device": launcher.description, "milliseconds": bench.milliseconds}
        splats = splats_from(read_ply(self._study.run("builtin", "splat").splats), launcher.device)
        for scale in ((len(splats), 1), (size.many_splats, size.enlargement)):
            scene = gpu_kernels.enlarged(splats, view, *scale)
            self._peers.append(gpu_kernels.time_splats(bench, *scene))
        gpu_kernels.time_fields(bench, *size.fields)

    def gsplat(self) -> None:
        """Last, since it may spend minutes compiling itself at first use."""
        if not importlib.util.find_spec("gsplat"):
            print("gsplat is not installed, so it is not timed.")
            return
        for time_peer in self._peers:
            time_peer()

    def _trains(self, name: str, keys: dict[str, Any]) -> bool:
        folder, keys = (
            self._study.run("builtin", name),
            {"preset": "quick", "device": "cuda"} | keys,
        )
        flags = [f"--set={key}={value}" for key, value in keys.items()]
        try:
            for stage in ("train", "evaluate"):
                _python("nerfcore", stage, str(self.scene.root), str(folder.root), *flags)
        except subprocess.SubprocessError:
            return False
        psnr = json.loads(folder.metrics.read_text())["psnr"]
        self.report[name] = json.loads(folder.training.read_text()) | {"psnr": psnr}
        print(f"{name}: {psnr:.2f} dB in {self.report[name]['seconds']:.1f} s\n", flush=True)
        return psnr >= self.size.least_psnr


def _python(module: str, *arguments: str) -> None:
    subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=REPOSITORY, check=True, timeout=_PATIENCE
    )


def _passes(name: str, part: Callable[[], None]) -> tuple[bool, str]:
    """One part's failure does not stop the others: time on a GPU may be scarce."""
    print(f"\n==== {name}", flush=True)
    start, passed = time.monotonic(), True
    try:
        part()
    except Exception:
        traceback.print_exc()
        passed = False
    return (
        passed,
        f"{name:10}{'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, help="also write the figures here, as JSON")
    parser.add_argument("--rehearse", action="store_true", help="a tiny run on the emulator")
    arguments = parser.parse_args()
    wheels = {"torch": "torch"} | NEEDED
    if missing := [wheel for name, wheel in wheels.items() if not importlib.util.find_spec(name)]:
        sys.exit(f"{sys.executable} lacks these wheels: {' '.join(missing)}. See docs/gpu.md.")
    os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)  # the tests expect float32
    sys.path.insert(0, str(REPOSITORY))
    if arguments.rehearse:
        os.environ["NERFCORE_CUDA_EMULATOR"] = "1"

    doctor = _passes("doctor", lambda: _python("nerfcore", "doctor", "--device=cuda"))
    from nerfcore.kernels.backends import why_no_gpu

    if not arguments.rehearse and (cause := why_no_gpu()):
        sys.exit(f"Nothing was checked: {cause}.")
    with tempfile.TemporaryDirectory() as folder:
        check = Check(REHEARSAL if arguments.rehearse else FULL, Path(folder))
        results = [doctor]
        for part in (check.training, check.parity, check.ranks, check.timing, check.gsplat):
            results.append(_passes(part.__name__, part))
            if arguments.report:
                arguments.report.write_text(json.dumps(check.report, indent=1))
    print("", *(line for _, line in results), sep="\n")
    if arguments.rehearse:
        print("This was a rehearsal on the emulator: its times say nothing of a GPU.")
    sys.exit(not all(passed for passed, _ in results))


if __name__ == "__main__":
    main()
