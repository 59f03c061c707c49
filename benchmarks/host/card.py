"""Reading and scripting the stand-in card, in a process that has `build.environment()`."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self
from unittest import mock

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nerfcore.kernels import backends
from nerfcore.kernels.cuda import gpu

_Responder = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


class Counts(NamedTuple):
    """In the order of `Count` in native/card.h."""

    torch_kernels: float
    own_kernels: float
    memsets: float
    matrix_products: float
    device_copies: float
    uploads: float
    downloads: float
    stream_waits: float  # torch ends each blocking copy with one
    # For the device, for an event that no earlier wait has passed, or in a copy to pageable memory.
    other_waits: float
    events: float

    @property
    def launches(self) -> float:
        return self.torch_kernels + self.own_kernels + self.memsets + self.matrix_products

    @property
    def waits(self) -> float:
        return self.stream_waits + self.other_waits

    def per_step(self, earlier: Self, steps: int) -> Self:
        return self._make((now - then) / steps for now, then in zip(self, earlier, strict=True))


class Card:
    """Kernels compute nothing, so a copy to the host finds zeros unless it is scripted."""

    def __init__(self, capacity: int = 80 << 30) -> None:
        self._native = ctypes.CDLL("stand-in.so")
        self._responder: Any = None
        self.set_capacity(capacity)
        # No result could pass the comparison with the CPU, and no compiled kernel would be run.
        mock.patch.object(backends, "check_on_first_contact").start()
        mock.patch.object(gpu, "cached_image", return_value=b"\0").start()

    def kernels(self, accumulation: str = "butterfly", threshold: int | None = 4) -> Any:
        """The CUDA back end. By default it has one way to accumulate, and so nothing to tune."""
        return backends.load_kernels("cuda", 1, accumulation, threshold)

    def set_capacity(self, size: int) -> None:
        """Allocations fail beyond so many bytes."""
        self._native.card_set_capacity(ctypes.c_size_t(size))

    def counts(self) -> Counts:
        values = (ctypes.c_int64 * len(Counts._fields))()
        self._native.card_read_counts(values)
        return Counts(*values)

    def reply(self, *in_turn: ArrayLike, dtype: DTypeLike = np.int64) -> None:
        """Copies to the host of these values' size find them in turn, again and again."""
        values = np.array(in_turn, dtype)
        sizes = map(ctypes.c_size_t, (values[0].nbytes, len(values)))
        self._native.card_set_replies(values.tobytes(), *sizes)

    def fill(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> None:
        """Copies of any size that has no reply find this value, repeated."""
        content = np.array(value, dtype).tobytes()
        self._native.card_set_filler(content, ctypes.c_size_t(len(content)))

    def respond(self, responder: Callable[[memoryview], None]) -> None:
        """Let a function overwrite what each copy finds. That is slow: not for timed steps."""

        def call(address: int, size: int) -> None:
            responder(memoryview((ctypes.c_char * size).from_address(address)).cast("B"))

        self._responder = _Responder(call)
        self._native.card_set_responder(self._responder)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Print each launch, copy and wait."""
        self._native.card_set_tracing(True)
        try:
            yield
        finally:
            self._native.card_set_tracing(False)
