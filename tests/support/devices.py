"""The CUDA back end under test: on the GPU if there is one, and else on the emulator."""

from collections import Counter
from dataclasses import fields, is_dataclass, replace
from functools import cache

import torch

from nerfcore.kernels import backends
from nerfcore.kernels.cuda.emulator import Emulator
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.interface import Raster


class CountingEmulator(Emulator):
    def __init__(self):
        super().__init__()
        self.launches = Counter()  # by kernel

    def _launch(self, signature, grid, arguments):
        super()._launch(signature, grid, arguments)
        self.launches[signature.name] += 1


@cache
def launcher():
    return backends.cuda_launcher("auto") or Emulator()


def use(monkeypatch, launch):
    """For `device: cuda`."""
    monkeypatch.setattr(backends, "cuda_launcher", lambda name: launch if name == "cuda" else None)
    monkeypatch.setattr(backends, "check_on_first_contact", lambda _: None)


def cuda_kernels(variant="butterfly", threshold=6, launch=None):
    return FromTheHost(CudaKernels(launch or launcher(), variant, threshold))


def map_tensors(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if is_dataclass(value):
        parts = {f.name: map_tensors(function, getattr(value, f.name)) for f in fields(value)}
        return replace(value, **parts)
    if isinstance(value, tuple):
        parts = [map_tensors(function, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value


class FromTheHost:
    """A back end that takes and gives CPU tensors, so that one test serves every back end.

    Each argument gets an allocation of its own, whose ends AddressSanitizer can watch.
    """

    def __init__(self, kernels):
        self.kernels = kernels

    def __getattr__(self, name):
        def call(*arguments):
            copies = []

            def send(tensor):
                copies.append((tensor, tensor.to(self.kernels.device, copy=True)))
                return copies[-1][1]

            sent = [a.saved if isinstance(a, Raster) else map_tensors(send, a) for a in arguments]
            # With this, torch.empty gives NaNs, and an output that a kernel skips shows.
            torch.use_deterministic_algorithms(self.kernels.device.type == "cpu")
            try:
                result = getattr(self.kernels, name)(*sent)
            finally:
                torch.use_deterministic_algorithms(False)
            for original, copy in copies:
                if original.is_contiguous():
                    original.copy_(copy)
            if isinstance(result, Raster):
                return Raster(result.image.cpu(), result.projected.cpu(), result)
            return map_tensors(torch.Tensor.cpu, result)

        return call
