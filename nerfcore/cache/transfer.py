"""Taking a producer's tensors to the device, without making the trainer wait for the copy."""

from typing import Any

import torch
from torch import Tensor

Parcel = tuple[Tensor, Any]  # and the event that marks its arrival, on a GPU


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.Stream(device) if device.type == "cuda" else None

    def send(self, tensor: Tensor) -> Parcel:
        """On the producer's thread. torch reuses a pinned buffer only once its copy is done."""
        if self._stream is None:
            return tensor.to(self._device), None
        with self._stream:
            return tensor.pin_memory().to(
                self._device, non_blocking=True
            ), self._stream.record_event()

    def receive(self, parcel: Parcel) -> Tensor:
        """On the trainer's thread. It is the trainer's stream that waits, and not the thread."""
        tensor, arrival = parcel
        if arrival is not None:
            stream = torch.accelerator.current_stream(self._device)
            stream.wait_event(arrival)
            tensor.record_stream(stream)  # or the copy stream might reuse its memory too soon
        return tensor
