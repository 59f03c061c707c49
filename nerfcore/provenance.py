"""What a result was made from, with, and on."""

import hashlib
import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import psutil

import nerfcore
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.store.digests import tree_digests
from nerfcore.store.records import Format, Record

PROVENANCE = Format("provenance", 1, "run", has_checksum=True)
PACKAGES = (
    "torch",
    "numpy",
    "scipy",
    "h5py",
    "pillow",
    "av",
    "pycolmap",
    "snakemake",
    "cuda-bindings",
)


def provenance(scene: SceneFolder, machines: list[Record], plugin: Record | None = None) -> Record:
    """For a result of a run on the scene. `machines` has the `hardware` of each rank."""
    settings: Record = {}
    for path in sorted(scene.provenance.glob("*.json")):
        with suppress(InputError):
            settings |= PROVENANCE.read(path)["settings"]
    inputs = [scene.ingest, scene.poses, *sorted(scene.sparse.glob("*.bin")), scene.manifest]
    hashes = tree_digests(scene.root, inputs)  # remembered, or each cell would read all of sparse/
    record = circumstances(machines) | {"scene": settings, "inputs": hashes}
    return record | {"plugin": plugin} if plugin else record


def hardware(device: str | None = None) -> Record:
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    return {
        "node": os.environ.get("SLURMD_NODENAME") or platform.node(),
        "system": platform.platform(),
        "processor": processor,
        "memory_bytes": psutil.virtual_memory().total,
        "device": device,
    }


def package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def has_gpu_colmap() -> bool:
    """Without loading it."""
    return any(package_version(f"pycolmap-cuda{release}") for release in (12, 13))


def circumstances(machines: list[Record]) -> Record:
    """None of these decides whether a stage runs again."""
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "code": _code(),
        "packages": {"python": platform.python_version()}
        | {package: package_version(package) for package in PACKAGES},
        "hardware": machines,
        "job_id": os.environ.get("SLURM_JOB_ID"),
    }


def _code() -> Record:
    """The hash tells two installs of one version apart, where there is no commit to name."""
    package, sources, commit = Path(nerfcore.__file__).parent, hashlib.sha256(), None
    for path in sorted(package.rglob("*.py")):
        sources.update(path.read_bytes())
    if (package.parent / ".git").exists():
        describe = ["git", "--no-optional-locks", "describe", "--always", "--abbrev=40", "--dirty"]
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run(describe, cwd=package, capture_output=True, timeout=30)
            commit = answer.stdout.decode().strip() or None
    return {"version": nerfcore.__version__, "commit": commit, "sha256": sources.hexdigest()}
