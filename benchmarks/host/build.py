"""Installing torch's CUDA wheel under build/, and making the library that stands in for CUDA's."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
HOME = REPOSITORY / "build/host"
SITE, LIBRARIES = HOME / "site", HOME / "lib"

# NVRTC is real: the environment has it.
_REPLACED_LIBRARY = re.compile(r"lib(cu|nccl|nvshmem)\w*\.so\.\d+")
_REPLACED_SYMBOL = re.compile(r"(__)?cu(da|blas|dnn|fft|pti|rand|solver|sparse|[A-Z])|nccl|nvshmem")
_MATRIX_PRODUCT = re.compile(r"cublas.*([Gg]em[mv]|Matmul$)")


def why_unavailable() -> str | None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the stand-in card needs Linux on x86-64"
    if missing := [name for name in ("c++", "nm", "readelf") if not shutil.which(name)]:
        return f"the stand-in card needs {', '.join(missing)}: install build-essential"
    return None


def build() -> None:
    """Make what is missing or out of date. The first time, that downloads 0.5 GB."""
    HOME.mkdir(parents=True, exist_ok=True)
    wheels = HERE / "requirements.txt"
    with FileLock(HOME / "lock"):
        _keep_current(SITE, [wheels], lambda: _install(wheels))
        _keep_current(LIBRARIES, [wheels, Path(__file__), *sorted(HERE.glob("native/*"))], _link)


def environment(*first: Path) -> dict[str, str]:
    """That of a Python whose torch finds the stand-in card. It imports from `first` first."""
    nvrtc = Path(sysconfig.get_path("platlib")) / "nvidia/cu13/lib"
    unwanted = "CUDA_VISIBLE_DEVICES", "NERFCORE_CUDA_EMULATOR", "PYTORCH_CUDA_ALLOC_CONF"
    return {name: value for name, value in os.environ.items() if name not in unwanted} | {
        "PYTHONPATH": os.pathsep.join(map(str, [*first, SITE, REPOSITORY])),
        "PYTHONSAFEPATH": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # torch is slow to import from source
        "LD_LIBRARY_PATH": f"{LIBRARIES}{os.pathsep}{nvrtc}",
        "PYTORCH_ALLOC_CONF": "expandable_segments:True",  # as the command line sets it
        "OPENBLAS_NUM_THREADS": "1",  # idle threads spin, which would count as the host's time
    }


def _keep_current(folder: Path, sources: Iterable[Path], make: Callable[[], None]) -> None:
    hasher = hashlib.sha256(sysconfig.get_python_version().encode())
    for source in sources:
        hasher.update(source.read_bytes())
    stamp = folder / f".made-{hasher.hexdigest()[:16]}"
    if not stamp.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        make()
        stamp.touch()


def _install(wheels: Path) -> None:
    options = "--quiet", "--no-deps", "--no-compile", "--target", SITE, "--requirement", wheels
    _output(sys.executable, "-m", "pip", "install", *options)
    # Only the headers are wanted. Left there, the real runtime could be loaded in place of ours.
    (SITE / "nvidia/cu13/include").rename(SITE / "include")
    shutil.rmtree(SITE / "nvidia")


def _link() -> None:
    """One library, under the name of each that torch asks for."""
    users = sorted((SITE / "torch/lib").glob("*.so"))
    versions = {
        name: version
        for name, _, version in (symbol.partition("@") for symbol in _symbols("-Du", *users))
        if _REPLACED_SYMBOL.match(name)
    }
    compiler = "c++", "-std=c++17", "-O2", "-fPIC", "-Wall", "-isystem", SITE / "include"
    library = LIBRARIES / "stand-in.so"
    with tempfile.TemporaryDirectory() as folder:
        written, stubs, script = (Path(folder) / name for name in ("all.o", "stubs.cpp", "map"))
        _output(*compiler, "-r", "-nostdlib", *HERE.glob("native/*.cpp"), "-o", written)
        stubs.write_text(_stubs(versions.keys() - _symbols("--defined-only", written)))
        script.write_text(_version_script(versions))
        linking = "-shared", "-ldl", f"-Wl,--version-script={script}"
        _output(*compiler, written, stubs, *linking, "-o", library)
    needed = re.findall(r"NEEDED.*\[(.*)\]", _output("readelf", "--dynamic", *users))
    for name in filter(_REPLACED_LIBRARY.fullmatch, set(needed)):
        (LIBRARIES / name).symlink_to(library.name)


def _stubs(names: Iterable[str]) -> str:
    """C++ functions that report success, which is 0 in all of NVIDIA's libraries."""
    lines = ['extern "C" {', "void card_matrix_product(const char*);"]
    for name in sorted(names):
        counting = "card_matrix_product(__func__);" if _MATRIX_PRODUCT.match(name) else ""
        lines.append(f"int {name}() {{ {counting} return 0; }}")
    return "\n".join([*lines, "}"])


def _version_script(versions: dict[str, str]) -> str:
    groups = defaultdict(list)
    for name, version in versions.items():
        groups[version].append(name)
    return "\n".join(f"{tag} {{ {'; '.join(names)}; }};" for tag, names in groups.items() if tag)


def _symbols(which: str, *files: Path) -> set[str]:
    lines = _output("nm", "--format=posix", which, *files).splitlines()
    return {line.split()[0] for line in lines if " " in line}


def _output(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True)
