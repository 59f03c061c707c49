"""Taking a producer's tensors to the device, without making the trainer wait for the copy."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nerfcore.cache.prefetch import prefetch
from nerfcore.geometry.view import View

SHARE_FOR_PIXELS = 0.4  # at most, of a GPU's memory

PendingCopy = tuple[Tensor, Any]  # and, on a GPU, the event that marks the end of the copy


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.Stream(device) if device.type == "cuda" else None

    def send(self, tensor: Tensor) -> PendingCopy:
        """Start the copy, on the producer's thread. torch keeps the pinned buffer until it ends."""
        if self._stream is None:
            return tensor.to(self._device), None
        torch.cuda.set_device(self._device)  # or leaving the stream would wake GPU 0 on this thread
        with self._stream:
            sent = tensor.pin_memory().to(self._device, non_blocking=True)
            return sent, self._stream.record_event()

    def receive(self, pending: PendingCopy) -> Tensor:
        """The tensor, on the trainer's thread. Only its stream waits for the copy."""
        tensor, copied = pending
        if copied is not None:
            stream = torch.accelerator.current_stream(self._device)
            stream.wait_event(copied)
            tensor.record_stream(stream)  # or the copy stream might reuse its memory too soon
        return tensor


def views_on(
    device: torch.device, batches: Iterable[list[View]]
) -> Generator[list[View], None, None]:
    """The batches, with their pixels on the device. The next is copied while this one is used."""
    if device.type == "cpu":
        yield from batches
        return
    transfer = Transfer(device)

    def send(views: list[View]) -> list[tuple[View, PendingCopy, PendingCopy | None]]:
        return [
            (v, transfer.send(v.pixels), None if v.valid is None else transfer.send(v.valid))
            for v in views
        ]

    def receive(view: View, pixels: PendingCopy, valid: PendingCopy | None) -> View:
        mask = None if valid is None else transfer.receive(valid)
        return replace(view, pixels=transfer.receive(pixels), valid=mask)

    with closing(prefetch(send, batches, ahead=1)) as sent:
        for pending in sent:
            yield [receive(*parts) for parts in pending]
