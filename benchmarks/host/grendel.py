"""One rank's step of Grendel: 40M splats in all, and a batch of 64 views of 4608 x 3456."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.host.card import Card
from benchmarks.host.inputs import LATE_STEP, PAIRS, Step, camera_of, view_of
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.grendel.cuts import band_count
from nerfcore.methods.splat.grendel.step import GrendelStep
from nerfcore.methods.splat.losses import with_halo
from nerfcore.methods.splat.model import Splats
from nerfcore.parallel.ranks import Ranks

SPLATS, BATCH, RANK = 40_000_000, 64, 3
SENT_ONE_IN = 50  # of a shard's splats, to each piece


class _LikeRanks(Ranks):
    """One rank of many, all of which report what it does."""

    def __init__(self, clock: Stopwatch, size: int) -> None:
        super().__init__(clock)
        self.rank, self.size = RANK, size

    def gather(self, values: Any) -> Any:
        return np.repeat(np.array([values], np.float64), self.size, axis=0)

    def exchange(self, rows: Tensor, sending: Sequence[int], receiving: Sequence[int]) -> Tensor:
        return rows.new_empty(sum(receiving), *rows.shape[1:])


def grendel_32(card: Card) -> Step:
    return _grendel(card, 32)


def grendel_8(card: Card) -> Step:
    return _grendel(card, 8)


def _grendel(card: Card, size: int) -> Step:
    kernels, shard, camera = card.kernels(), SPLATS // size, camera_of(4608, 3456)
    keys = {"preset": "paper", "batch_size": BATCH, "max_gaussians": SPLATS, "densify_every": 10**6}
    run = parse_run(keys, "")
    start = Splats(torch.empty(shard, 64, device=kernels.device), 3)
    step = GrendelStep(start, run, 1.0, kernels, _LikeRanks(Stopwatch(kernels.device), size))
    step._densifier.after_update = lambda _: False
    # Views of unequal cost, so that the cuts fall inside them.
    costs = np.random.default_rng(0).uniform(0.5, 1.5, BATCH)
    step._balancer._cost = lambda view, _: np.full(band_count(camera), costs[view])
    division = step.divide(range(BATCH), ["photo"] * BATCH, [camera] * BATCH)
    views = [
        view_of(camera, kernels.device, len(with_halo(piece.rows, camera)))
        for piece in division.of(RANK)
    ]
    sent = [shard // SENT_ONE_IN] * len(division.pieces)
    card.reply(PAIRS)
    card.reply(np.cumsum(sent).tolist())
    return lambda: step.update(range(LATE_STEP, LATE_STEP + BATCH), (division, views))
