"""The one way in which kernels are launched, on a GPU or on the emulator."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda.signatures import Arguments, Signature
from nerfcore.kernels.cuda.sources import Sources

WARP = integer("gpu::kWarp")
_MOST_BLOCKS = 2**31 - 1, 65535


class Launcher(ABC):
    name: str  # of the back end
    description: str  # of the kind of GPU, with all that decides what the kernels become on it
    _address_of: Callable[[Tensor], int] = staticmethod(Tensor.data_ptr)

    def __init__(self, device: torch.device, sources: Sources) -> None:
        self.device, self.sources = device, sources
        self._arguments: dict[str, Arguments] = {}
        self._lock = threading.Lock()  # autograd calls from threads of its own

    def __call__(self, kernel: str, threads: int, *given: Any, rows: int = 1) -> None:
        """Launch at least so many threads, `rows` times over. With none, do nothing."""
        if (arguments := self._arguments.get(kernel)) is None:
            arguments = Arguments(self.sources.signatures[kernel], self.device)
            self._arguments[kernel] = arguments
        signature = arguments.signature
        grid = -(-threads // signature.block), rows
        if grid[0] > _MOST_BLOCKS[0] or rows > _MOST_BLOCKS[1]:
            raise OverflowError(f"{kernel} would need a grid of {grid}, more than a GPU has")
        with self._lock:
            arguments.fill(given, self._address_of)
            if threads and rows:
                self._launch(signature, grid, arguments)

    def memory_pressure(self) -> float:
        """The peak of the memory allocated, as a fraction of what this process can get."""
        return 0.0

    def forget_peak(self) -> None:  # noqa: B027
        """Reset that peak, after freeing memory that will not be needed again."""

    @abstractmethod
    def _launch(
        self, signature: Signature, grid: tuple[int, int], arguments: Arguments
    ) -> None: ...
