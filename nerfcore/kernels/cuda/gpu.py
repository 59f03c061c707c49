"""Launching on a real GPU: through the driver, in torch's context and on torch's current stream."""

from pathlib import Path
from typing import Any

import torch

from nerfcore.errors import KernelError
from nerfcore.kernels.cuda.compiler import cached_image, nvrtc_version
from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.cuda.signatures import Arguments, Signature
from nerfcore.kernels.cuda.sources import Sources
from nerfcore.kernels.streams import CurrentStream


class GpuLauncher(Launcher):
    name = "cuda"

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, Sources())
        compiler = nvrtc_version()  # first, for its advice if the bindings are missing
        from cuda.bindings import driver

        self._driver = driver
        major, minor = torch.cuda.get_device_capability(device)
        self._architecture = 10 * major + minor
        self._call("cuInit", 0)
        handle = self._call("cuDeviceGet", device.index or 0)
        self._context = self._call("cuDevicePrimaryCtxRetain", handle)
        self._context_address = int(self._context)
        version = self._call("cuDriverGetVersion")
        self.description = (
            f"{torch.cuda.get_device_name(device)}, sm_{self._architecture}, "
            f"driver for CUDA {version // 1000}.{version % 1000 // 10}, NVRTC {compiler}"
        )
        self._modules: dict[Path, Any] = {}
        self._functions: dict[str, Any] = {}
        self._stream = CurrentStream(device, lambda stream: driver.CUstream(stream.cuda_stream))

    def memory_pressure(self) -> float:
        free, total = torch.cuda.mem_get_info(self.device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(self.device)
        available = min(free + torch.cuda.memory_reserved(self.device), allowed)
        return torch.cuda.max_memory_allocated(self.device) / available

    def forget_peak(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.device)

    def _launch(self, signature: Signature, grid: tuple[int, int], arguments: Arguments) -> None:
        driver, stream = self._driver, self._stream()
        # A thread may have no context yet, as autograd's, or another GPU's.
        if foreign := int(driver.cuCtxGetCurrent()[1] or 0) != self._context_address:
            self._call("cuCtxPushCurrent", self._context)
        try:
            if (function := self._functions.get(signature.name)) is None:
                function = self._functions[signature.name] = self._load(signature)
            (status,) = driver.cuLaunchKernel(
                function, *grid, 1, signature.block, 1, 1, 0, stream, arguments.address, 0
            )
        finally:
            if foreign:
                driver.cuCtxPopCurrent()
        if status:
            raise self._failure("cuLaunchKernel", status)

    def _load(self, signature: Signature) -> Any:
        if (file := signature.file) not in self._modules:
            image = cached_image(self.sources, file, self._architecture)
            self._modules[file] = self._call("cuModuleLoadData", image)
        return self._call("cuModuleGetFunction", self._modules[file], signature.name.encode())

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, function)(*arguments)
        if status:
            raise self._failure(function, status)
        return results[0] if results else None

    def _failure(self, function: str, status: Any) -> KernelError:
        return KernelError(
            f"The CUDA driver's {function} failed on {self.device} with {status.name}. "
            "Run `nerfcore doctor` on that machine."
        )
