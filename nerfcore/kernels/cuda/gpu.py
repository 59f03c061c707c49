"""Launching on a real GPU: through the driver, in torch's context and on torch's current stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nerfcore.errors import KernelError
from nerfcore.kernels.cuda.compiler import cached_image, nvrtc_version
from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.cuda.signatures import Arguments, Signature
from nerfcore.kernels.cuda.sources import Sources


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
        version = self._call("cuDriverGetVersion")
        self.description = (
            f"{torch.cuda.get_device_name(device)}, sm_{self._architecture}, "
            f"driver for CUDA {version // 1000}.{version % 1000 // 10}, NVRTC {compiler}"
        )
        self._modules: dict[Path, Any] = {}
        self._functions: dict[str, Any] = {}

    def memory_pressure(self) -> float:
        free, total = torch.cuda.mem_get_info(self.device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(self.device)
        available = min(free + torch.cuda.memory_reserved(self.device), allowed)
        return torch.cuda.max_memory_allocated(self.device) / available

    def forget_peak(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.device)

    def _launch(self, signature: Signature, grid: tuple[int, int], arguments: Arguments) -> None:
        stream = self._driver.CUstream(torch.cuda.current_stream(self.device).cuda_stream)
        with self._in_context():
            function, block = self._function(signature), (signature.block, 1, 1)
            self._call(
                "cuLaunchKernel", function, *grid, 1, *block, 0, stream, arguments.address, 0
            )

    def _function(self, signature: Signature) -> Any:
        name, file = signature.name, signature.file
        if name not in self._functions:
            if file not in self._modules:
                image = cached_image(self.sources, file, self._architecture)
                self._modules[file] = self._call("cuModuleLoadData", image)
            module = self._modules[file]
            self._functions[name] = self._call("cuModuleGetFunction", module, name.encode())
        return self._functions[name]

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        """Makes this GPU's context current: a thread may have none yet, or another GPU's."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent()

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, function)(*arguments)
        if int(status):
            raise KernelError(
                f"The CUDA driver's {function} failed on {self.device} with {status.name}. "
                "Run `nerfcore doctor` on that machine."
            )
        return results[0] if results else None
