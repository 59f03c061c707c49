"""Drawing each step's rays on a GPU, from a copy of the pixel pool that is kept there."""

import logging
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.ray_sampler import BLOCKS_AHEAD, RaySampler
from nerfcore.cache.transfer import SHARE_FOR_PIXELS, PendingCopy, Transfer
from nerfcore.geometry.rays import RayBlock
from nerfcore.kernels.capacity import capacity
from nerfcore.kernels.draws import RAY_KEYS, Draws, RayPool, random_keys, valid_counts
from nerfcore.schedule import Draw, generator

log = logging.getLogger(__name__)


class _Fresh(NamedTuple):
    """Consecutive slots on their way to the device."""

    slots: slice
    pixels: PendingCopy
    bands: PendingCopy


def device_blocks(
    sampler: RaySampler, draws: Draws, steps: Iterable[int], pipelined: bool
) -> Generator[RayBlock, None, None]:
    """As `sampler.blocks`, but from the device's own generator, and with contiguous tables."""
    needed, room = sampler.pool.pixels.nbytes, SHARE_FOR_PIXELS * capacity(draws.device)
    if needed <= room:
        yield from _drawn_on_device(sampler, draws, steps, pipelined)
        return
    log.warning(
        "the %d MiB of pixels would take over %.0f%% of the GPU's memory, so the host makes the "
        "rays, which is slower. With `cache_memory_mb: %d` or less, the GPU would",
        needed >> 20,
        100 * SHARE_FOR_PIXELS,
        max(1, int(room) >> 20),
    )
    with closing(sampler.blocks(steps, draws.device, pipelined)) as blocks:
        for block in blocks:
            yield RayBlock(block.table.contiguous(), block.share)


def _drawn_on_device(
    sampler: RaySampler, draws: Draws, steps: Iterable[int], pipelined: bool
) -> Generator[RayBlock, None, None]:
    steps = iter(steps)
    if (first := next(steps, None)) is None:
        return
    sampler.pool.move_to(first)
    copy = _PoolCopy(sampler, draws.device)
    ahead = BLOCKS_AHEAD if pipelined and sampler.pool.streams else 0
    with closing(prefetch(copy.send, chain([first], steps), ahead)) as sent:
        for step, fresh, any_valid in sent:
            copy.receive(fresh)
            keys = random_keys(generator(sampler.seed, Draw.RAYS, step), RAY_KEYS)
            share = sampler.share_of(sampler.rays if any_valid else 0)
            yield RayBlock(draws.rays(copy.on_device, keys, share), share)


class _PoolCopy:
    """The pool on the device. It follows the host's, which a producer may move some steps ahead."""

    def __init__(self, sampler: RaySampler, device: torch.device) -> None:
        self._pool, self._transfer = sampler.pool, Transfer(device)
        # Only the training views go to the device, since a segment has few of a scene's.
        views = self._pool.views
        self._numbers = np.zeros(max(views) + 1, np.int64)
        self._numbers[views] = range(len(views))
        bands = self._bands(slice(None))
        self._valid = bands[:, -1].astype(np.int64)  # of each slot
        self._any_valid = bool(self._valid.any())

        def upload(array: NDArray[np.generic]) -> torch.Tensor:
            return torch.from_numpy(array).to(device, copy=self._pool.streams)

        depths = sampler.depths
        self.on_device = RayPool(
            upload(self._pool.pixels),
            upload(bands),
            upload(self._valid.cumsum()),
            self._pool.stride,
            upload(sampler.caster.table(views)),
            upload(depths.of_views(views) - sampler.log_radius) if depths else None,
        )

    def send(self, step: int) -> tuple[int, list[_Fresh], bool]:
        """Start copying the bands that enter at this step. Says whether any pixel is valid then."""
        fresh = []
        for slots in self._pool.move_to(step):
            # Copied, as the host's slots may be filled again before the device has them.
            arrays = self._pool.pixels[slots].copy(), self._bands(slots)
            self._valid[slots] = arrays[1][:, -1]
            self._any_valid = bool(self._valid.any())
            fresh.append(_Fresh(slots, *(self._transfer.send(torch.from_numpy(a)) for a in arrays)))
        return step, fresh, self._any_valid

    def receive(self, fresh: list[_Fresh]) -> None:
        """On the trainer's stream, and so after the last step's rays were drawn."""
        pool = self.on_device
        for slots, pixels, bands in fresh:
            pool.pixels[slots] = self._transfer.receive(pixels)
            pool.bands[slots] = self._transfer.receive(bands)
        if fresh:
            torch.cumsum(pool.bands[:, -1], 0, out=pool.ends)

    def _bands(self, slots: slice) -> NDArray[np.int32]:
        views, tops, phases = self._pool.bands_in(slots)
        headers = np.stack([self._numbers[views], tops, phases], 1).astype(np.int32)
        return np.concatenate([headers, valid_counts(self._pool.pixels[slots])], 1)
