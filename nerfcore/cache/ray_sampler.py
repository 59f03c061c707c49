"""Sampling each step's rays, ahead of the training or in step with it."""

import math
from collections.abc import Generator, Iterable
from contextlib import closing

import numpy as np
import torch

from nerfcore.cache.pool import PixelPool
from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.reader import Cache
from nerfcore.cache.transfer import PendingCopy, Transfer
from nerfcore.geometry.depth_maps import DepthRanges
from nerfcore.geometry.rays import Indices, RayBlock, RayCaster
from nerfcore.geometry.space import Space
from nerfcore.schedule import Draw, generator

BLOCKS_AHEAD = 4
_MOST_TRIES = 32  # a pool that is nearly all masked gives a short block, and not an endless search


class RaySampler:
    """Blocks of rays through valid training pixels, as a function of the seed and the step."""

    def __init__(
        self,
        cache: Cache,
        space: Space,
        seed: int,
        rays: int,
        budget_bytes: int,
        own: slice = slice(None),
        depths: DepthRanges | None = None,
    ) -> None:
        """`own` is this rank's slice of each block. The whole block is the same for any ranks."""
        self.pool = PixelPool(cache, seed, rays, budget_bytes)
        self.caster, self.seed, self.rays = RayCaster(cache.cameras, space), seed, rays
        self._own, self.depths, self.log_radius = own, depths, math.log(space.radius)

    def blocks(
        self, steps: Iterable[int], device: torch.device, pipelined: bool
    ) -> Generator[RayBlock, None, None]:
        transfer = Transfer(device)

        def send(step: int) -> tuple[PendingCopy, range | None]:
            block = self.block(step)
            return transfer.send(block.table), block.share

        with closing(prefetch(send, steps, BLOCKS_AHEAD if pipelined else 0)) as sent:
            for pending, share in sent:
                yield RayBlock(transfer.receive(pending), share)

    def block(self, step: int) -> RayBlock:
        pool, random = self.pool, generator(self.seed, Draw.RAYS, step)
        pool.move_to(step)
        all_places = self._valid_places(random)
        places, noise = (
            all_places[self._own],
            random.random((4, len(all_places)), np.float32)[:, self._own],
        )
        pixels = pool.pixels.reshape(-1, pool.pixels.shape[3]).take(places, axis=0)
        *rgb_and_alpha, _ = pixels.T.astype(np.float32, order="C") / 255
        colors = np.stack(rgb_and_alpha[:3])
        for alpha in rgb_and_alpha[3:]:
            colors = colors * alpha + noise[:3] * (1 - alpha)
        located = pool.locate(places)
        columns = [self.caster.columns(*located), colors, noise]
        if self.depths:
            columns.append(self.depths.at(*located) - self.log_radius)
        return RayBlock(torch.from_numpy(np.concatenate(columns)).T, self.share_of(len(all_places)))

    def share_of(self, whole: int) -> range:
        """This rank's places in a block of so many rays."""
        return range(self._own.start or 0, whole, self._own.step or 1)

    def _valid_places(self, random: np.random.Generator) -> Indices:
        valid = self.pool.pixels.reshape(-1, self.pool.pixels.shape[3])[:, -1]
        places = np.empty(0, np.int64)
        for _ in range(_MOST_TRIES):
            sampled = random.integers(len(valid), size=self.rays)
            places = np.concatenate([places, sampled[valid[sampled] > 0]])
            if len(places) >= self.rays:
                break
        return places[: self.rays]
