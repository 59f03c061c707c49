"""Torch's current stream on a GPU, looked up quickly enough to do it for every launch."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Wrapped = TypeVar("Wrapped")


class CurrentStream(Generic[Wrapped]):
    """Calling it gives `wrap` of the calling thread's stream, which is made once for each stream.

    `torch.cuda.current_stream` takes longer than a launch, so it asks for the bare handle, as
    torch's own compiler does.
    """

    def __init__(self, device: torch.device, wrap: Callable[[torch.cuda.Stream], Wrapped]) -> None:
        self._device, self._wrap = device, wrap
        self._index = -1 if device.index is None else device.index  # -1: the current device
        self._handle_of = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda _: torch.cuda.current_stream(device).cuda_stream,
        )
        self._known: dict[int, Wrapped] = {}

    def __call__(self) -> Wrapped:
        handle = self._handle_of(self._index)
        if handle not in self._known:
            self._known[handle] = self._wrap(torch.cuda.current_stream(self._device))
        return self._known[handle]
