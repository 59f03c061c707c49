"""The collectives, timed and counted. Every rank calls each, even with nothing to send."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.kernels.backends import why_no_gpu
from nerfcore.kernels.timing import Stopwatch
from nerfcore.parallel.diagnosis import diagnosis
from nerfcore.parallel.launch import Place
from nerfcore.parallel.network import choose_interface

# A rank that dies is noticed at once. This is for one that hangs, and must outlast a checkpoint.
_PATIENCE = timedelta(minutes=10)
_POLL_SECONDS = 0.05  # of a wait for other ranks, before sleeping


class Ranks:
    """Without a process group it is one rank, and each collective hands back what it was given."""

    def __init__(self, clock: Stopwatch, grouped: bool = False) -> None:
        self.clock, self._grouped = clock, grouped
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if grouped else (0, 1)
        self.bytes_sent = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share_of(self, count: int, rank: int | None = None) -> range:
        """An even, contiguous part of so many rows."""
        rank = self.rank if rank is None else rank
        return range(count * rank // self.size, count * (rank + 1) // self.size)

    def sum_(self, tensor: Tensor) -> Tensor:
        self.start_sum(tensor)()
        return tensor

    def start_sum(self, tensor: Tensor) -> Callable[[], None]:
        """Sum in place while other work goes on. Call the result before touching the tensor."""
        if not self._grouped:
            return lambda: None
        with _diagnosed():
            work = dist.all_reduce(tensor, async_op=True)

        def wait() -> None:
            with self._collective(2 * tensor.nbytes * (self.size - 1) // self.size):  # as a ring
                if tensor.is_cpu:
                    _poll(work)
                work.wait()

        return wait

    def gather(self, values: Sequence[float] | Float64) -> Float64:
        """(ranks, values). They stay on the host, so a GPU is not waited for."""
        own = torch.from_numpy(np.array(values, np.float64))
        return self.exchange(own.repeat(self.size, 1), [1] * self.size, [1] * self.size).numpy()

    def gather_records(self, record: Any) -> list[Any]:
        """Each rank's, by way of JSON."""
        text = torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)
        sizes = self.gather([len(text)])[:, 0].astype(int).tolist()
        texts = self.exchange(text.repeat(self.size), [len(text)] * self.size, sizes)
        return [json.loads(part.numpy().tobytes()) for part in torch.split(texts, sizes)]

    def exchange(self, rows: Tensor, sending: list[int], receiving: list[int]) -> Tensor:
        """Send so many consecutive rows to each rank, and return those that arrive."""
        if not self._grouped:
            return rows
        arrived = rows.new_empty(sum(receiving), *rows.shape[1:])
        leaving = rows.nbytes // max(len(rows), 1) * (len(rows) - sending[self.rank])
        with self._collective(leaving):
            # With NCCL, only the plain call stays on the current stream.
            if work := dist.all_to_all_single(
                arrived, rows, receiving, sending, async_op=rows.is_cpu
            ):
                _poll(work)
                work.wait()
        return arrived

    def settle(self) -> None:
        """Split the time in collectives: what the last to arrive did not spend was waiting."""
        if self._grouped:
            own = np.array(self.clock.take_asides())
            waiting = float((own - self.gather(own).min(axis=0)).sum())
            self.clock.move("communication", "waiting", waiting)

    @contextmanager
    def _collective(self, bytes_sent: int) -> Iterator[None]:
        self.bytes_sent += bytes_sent
        with _diagnosed(), self.clock.aside("communication"):
            yield


def _poll(work: Any) -> None:
    """Keep the core awake through a short wait, as MPI does, yet give it to any thread that asks.

    A core that has slept is slow to wake and then finds its caches cold, most of all in a VM.
    """
    deadline = time.monotonic() + _POLL_SECONDS
    while not work.is_completed() and time.monotonic() < deadline:
        os.sched_yield()


@contextmanager
def _diagnosed() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if known := diagnosis(str(error)):
            raise known from error
        raise


def take_gpu(place: Place, device: str) -> None:
    """Make this rank's own GPU the current one, if it is to use one."""
    if device == "cpu" or why_no_gpu():
        return
    count = torch.cuda.device_count()
    if count == 1 and place.parent is None:  # a scheduler may show each rank only its own
        return
    if place.local_rank >= count:
        raise InputError(
            "`ranks_per_node`",
            f"each rank needs a GPU, and this machine has {count}",
            "Use fewer ranks, or set `device: cpu`",
        )
    torch.cuda.set_device(place.local_rank)


@contextmanager
def process_group(place: Place, device: torch.device) -> Iterator[None]:
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    with _diagnosed(), _starting_batch_threads():
        dist.init_process_group(
            backend, store=_meet(place), rank=place.rank, world_size=place.size, timeout=_PATIENCE
        )
    try:
        yield
    except BaseException:
        if place.size == 1:  # with others, this could wait for ever on one that is gone
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


@contextmanager
def _starting_batch_threads() -> Iterator[None]:
    """Threads that start in this block never preempt another when they wake.

    Where every core is busy, gloo's socket thread would otherwise preempt the sender that holds its
    lock, and then spin on that lock for the rest of its time slice: about 4 ms a message.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):  # a sandbox may forbid it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _meet(place: Place) -> Any:
    """The store through which the ranks find each other."""
    stores: Any = dist  # torch does not mark these names as public for type checkers
    if not place.meeting:
        return stores.HashStore()
    store, *_ = next(stores.rendezvous(place.meeting, place.rank, place.size, timeout=_PATIENCE))
    store.set_timeout(_PATIENCE)
    store = stores.PrefixStore("nerfcore", store)  # torchrun keeps keys of its own there
    if place.meeting == "env://":
        choose_interface(store, os.environ["MASTER_ADDR"], place.rank, place.size)
    return store
