"""One list of splats, of which each rank holds a consecutive part."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from nerfcore.geometry.camera import Float64
from nerfcore.methods.splat.ddp import RankShares
from nerfcore.parallel.ranks import Ranks

_MOST_UNEVEN = 1.1  # the largest shard over the smallest
_SPLATS_AT_ONCE = 1 << 16
_BINS, _BINS_PER_DOUBLING = 2048, 32


class Shards(RankShares):
    def __init__(self, ranks: Ranks) -> None:
        super().__init__(ranks)
        self.number = ranks.rank
        self.counts: list[int] = []

    def recount(self, own: int) -> None:
        self.counts = self._ranks.gather([own])[:, 0].astype(int).tolist()
        self.total = sum(self.counts)

    def all_reduce_count(self, count: int) -> int:
        return int(self._ranks.gather([count]).sum())

    def portion(self, amount: int, claim: float) -> int:
        return self._portion(amount, self._ranks.gather([claim])[:, 0])

    def among_largest(self, values: Tensor, room: int) -> int:
        """From histograms, so it is exact but for the order within a bin, which is 2% wide."""
        bins = (_BINS / 2 - _BINS_PER_DOUBLING * values.log2()).clamp(0, _BINS - 1).long()
        counts = self._ranks.gather(bins.bincount(minlength=_BINS).tolist())
        whole = int(np.searchsorted(counts.sum(axis=0).cumsum(), room, side="right"))
        own, left = int(counts[self.number, :whole].sum()), room - int(counts[:, :whole].sum())
        return own + (self._portion(left, counts[:, whole]) if whole < _BINS else 0)

    def _portion(self, amount: int, claims: Float64) -> int:
        reached = np.concatenate([[0], claims.cumsum()])
        edges = np.floor(amount * (reached / reached[-1])) if reached[-1] else reached
        return int(edges[self.number + 1] - edges[self.number])

    @property
    def is_uneven(self) -> bool:
        return max(self.counts) > _MOST_UNEVEN * min(self.counts) + 1

    def redistributed(self, parameters: Tensor) -> Tensor:
        """This rank's even share. The order is kept, so few splats move and no render changes."""
        ranks, edges = self._ranks, np.cumsum([0, *self.counts]).tolist()

        def moving(source: int, target: int) -> int:
            wanted = ranks.share_of(self.total, target)
            return max(0, min(edges[source + 1], wanted.stop) - max(edges[source], wanted.start))

        others = range(ranks.size)
        sending, receiving = (
            [moving(ranks.rank, k) for k in others],
            [moving(k, ranks.rank) for k in others],
        )
        return ranks.exchange(parameters, sending, receiving)

    def streamed(self, parameters: Tensor) -> Iterator[Tensor]:
        """All splats in order, a few at a time, on the first rank. The others get empty parts."""
        ranks = self._ranks
        for source, count in enumerate(self.counts):
            for first in range(0, count, _SPLATS_AT_ONCE):
                size = min(_SPLATS_AT_ONCE, count - first)
                part = parameters[first : first + size] if ranks.rank == source else parameters[:0]
                sending, receiving = [0] * ranks.size, [0] * ranks.size
                sending[0], receiving[source] = len(part), size * ranks.leads
                yield ranks.exchange(part, sending, receiving)
