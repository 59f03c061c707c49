"""Calling a plugin's code: with repeatable random numbers, and a check of what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from nerfcore.errors import TrainingError
from nerfcore.schedule import Draw, generator


@contextmanager
def seeded(device: torch.device, seed: int, step: int, use: int = 0) -> Iterator[None]:
    """torch's generator as a function of the step, so that a resumed run draws the same."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(int(generator(seed, Draw.PLUGIN, step, use).integers(2**63)))
        yield


def checked(value: object, hook: str, shape: tuple[int, ...]) -> Tensor:
    if not (isinstance(value, Tensor) and value.shape == shape):
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise TrainingError(f"`{hook}` must return a tensor of the shape {shape}, not {found}.")
    return value


def checked_loss(value: object, hook: str) -> Tensor:
    loss = checked(value, hook, ())
    if not loss.requires_grad:
        raise TrainingError(f"What `{hook}` returns has no gradient. Use no `item` or `detach`.")
    return loss
