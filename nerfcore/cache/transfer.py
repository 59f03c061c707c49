"""Taking a producer's tensors to the device, without making the trainer wait for the copy."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nerfcore.cache.prefetch import prefetch
from nerfcore.geometry.view import View

Parcel = tuple[Tensor, Any]  # and the event that marks its arrival, on a GPU


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.Stream(device) if device.type == "cuda" else None

    def send(self, tensor: Tensor) -> Parcel:
        """On the producer's thread. torch reuses a pinned buffer only once its copy is done."""
        if self._stream is None:
            return tensor.to(self._device), None
        torch.cuda.set_device(self._device)  # or leaving the stream would wake GPU 0 on this thread
        with self._stream:
            sent = tensor.pin_memory().to(self._device, non_blocking=True)
            return sent, self._stream.record_event()

    def receive(self, parcel: Parcel) -> Tensor:
        """On the trainer's thread. It is the trainer's stream that waits, and not the thread."""
        tensor, arrival = parcel
        if arrival is not None:
            stream = torch.accelerator.current_stream(self._device)
            stream.wait_event(arrival)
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

    def send(views: list[View]) -> list[tuple[View, Parcel, Parcel | None]]:
        return [
            (v, transfer.send(v.pixels), None if v.valid is None else transfer.send(v.valid))
            for v in views
        ]

    def receive(view: View, pixels: Parcel, valid: Parcel | None) -> View:
        mask = None if valid is None else transfer.receive(valid)
        return replace(view, pixels=transfer.receive(pixels), valid=mask)

    with closing(prefetch(send, batches, ahead=1)) as sent:
        for parcels in sent:
            yield [receive(*parts) for parts in parcels]
