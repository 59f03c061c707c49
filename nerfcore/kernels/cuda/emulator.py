"""Launching on cuda_ext/emulator/, which runs the same .cu files on a CPU. It is for tests."""

import ctypes
import os
import platform
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import torch

from nerfcore.errors import InputError, KernelError
from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.cuda.signatures import Arguments, Signature
from nerfcore.kernels.cuda.sources import Sources, cache_folder, keep, recall

_FLAGS = ("-std=c++17", "-O2", "-g1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno")
_SANITIZER = ("-O1", "-fsanitize=address")


class Emulator(Launcher):
    name = "cuda-emulator"
    description = "the SIMT emulator"

    def __init__(
        self, seed: int = 0, sources: Sources | None = None, flags: tuple[str, ...] = ()
    ) -> None:
        """In a process that has AddressSanitizer loaded, the kernels are compiled with it."""
        super().__init__(torch.device("cpu"), sources or Sources())
        sanitized = hasattr(ctypes.CDLL(None), "__asan_init")
        self._flags = (*_FLAGS, *(_SANITIZER if sanitized else ()), *flags)
        self._libraries: dict[Path, ctypes.CDLL] = {}
        self.seed = seed  # moves on with each launch
        self.atomics: Counter[str] = Counter()  # by kernel

    def _launch(self, signature: Signature, grid: tuple[int, int], arguments: Arguments) -> None:
        if signature.file not in self._libraries:
            self._libraries[signature.file] = self._load(signature.file)
        library, atomics = self._libraries[signature.file], ctypes.c_ulonglong()
        sizes = [*arguments.sizes, 0]
        self.seed += 1
        error = library.emulator_launch(
            ctypes.byref(ctypes.c_char.in_dll(library, f"emulated_{signature.name}")),
            *grid,
            signature.block,
            ctypes.c_void_p(arguments.address),
            (ctypes.c_uint * len(sizes))(*sizes),
            self.seed,
            ctypes.byref(atomics),
        )
        if error:
            raise KernelError(f"{signature.name} in {signature.file.name}: {error.decode()}")
        self.atomics[signature.name] += atomics.value

    def _load(self, file: Path) -> ctypes.CDLL:
        own = sorted((self.sources.root / "emulator").iterdir())
        key = self.sources.key([file, *own], self._flags, platform.machine(), platform.libc_ver())
        name = f"{file.stem}-emulated-{key}.so"
        if recall(name) is None:
            keep(name, self._compile(file))
        library = ctypes.CDLL(str(cache_folder().absolute() / name))
        library.emulator_launch.restype = ctypes.c_char_p
        return library

    def _compile(self, file: Path) -> bytes:
        scheduler = self.sources.root / "emulator/scheduler.cpp"
        lines = [f'#include "{scheduler}"', f'#include "{file}"']
        signatures = self.sources.signatures.values()
        lines += [f"NC_EMULATE({kernel.name})" for kernel in signatures if kernel.file == file]
        compiler = os.environ.get("CXX", "c++")
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / "kernels.so"
            try:
                subprocess.run(
                    [compiler, *self._flags, "-x", "c++", "-", "-o", str(result)],
                    input="\n".join(lines),
                    env=environment,
                    capture_output=True,
                    text=True,
                    check=True,
                )
            except FileNotFoundError:
                raise InputError(compiler, "no such compiler", "Install one, or set CXX") from None
            except subprocess.CalledProcessError as error:
                raise KernelError(f"{compiler} cannot compile {file}:\n{error.stderr}") from None
            return result.read_bytes()
