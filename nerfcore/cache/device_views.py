"""Keeping a scene's training photos on a GPU, as bytes, so that a step copies none."""

import logging
from dataclasses import replace

import torch

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.reader import Cache
from nerfcore.cache.transfer import SHARE_FOR_PIXELS
from nerfcore.geometry.view import View
from nerfcore.kernels.capacity import FULLEST, capacity

log = logging.getLogger(__name__)


def views_kept_on(device: torch.device, cache: Cache, model_bytes: int) -> dict[int, View]:
    """The training views by number: none on a CPU, or if they would leave the model too little."""
    if device.type == "cpu":
        return {}
    needed, card = sum(map(cache.view_bytes, cache.training)), capacity(device)

    def upload(view: View) -> View:
        valid = None if view.valid is None else view.valid.to(device)
        return replace(view, pixels=view.pixels.to(device), valid=valid)

    if needed <= min(SHARE_FOR_PIXELS * card, FULLEST * card - model_bytes):
        try:
            views = map(upload, prefetch(cache.read, cache.training, ahead=1))
            return dict(zip(cache.training, views, strict=True))
        except torch.OutOfMemoryError:  # another process has part of the card
            pass
    log.info("the %d MiB of photos stay on the host, and each step sends its own", needed >> 20)
    return {}
