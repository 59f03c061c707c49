"""The same cases on the baseline commit, whose modules these are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.host.card import Card
from benchmarks.host.inputs import LATE_STEP, PAIRS, Step, camera_of, view_of
from nerfcore.config.presets import parse_run
from nerfcore.field.fit import FieldFit
from nerfcore.field.model import FieldModel
from nerfcore.geometry.rays import RayBlock
from nerfcore.geometry.space import Space
from nerfcore.kernels.timing import Stopwatch
from nerfcore.parallel.grendel.cuts import band_count
from nerfcore.parallel.grendel.fit import GrendelFit
from nerfcore.parallel.ranks import Ranks
from nerfcore.splat.fit import SplatFit, with_halo
from nerfcore.splat.model import Splats

BATCH, RANK = 64, 3


def splat(card: Card) -> Step:
    kernels = card.kernels()
    start = Splats(torch.empty(3_000_000, 64, device=kernels.device), 3)
    step = SplatFit(start, parse_run({}, ""), 1.0, kernels, Stopwatch(kernels.device))
    views = [view_of(camera_of(1600, 1066), kernels.device)]
    card.reply(PAIRS)
    return lambda: step.update(range(LATE_STEP, LATE_STEP + 1), views)


def hashgrid(card: Card) -> Step:
    kernels, run = card.kernels(), parse_run({"model": "hashgrid"}, "")
    model = FieldModel(run, Space((0, 0, 0), 1.0, 0.1, 1.0, 4)).to(kernels.device)
    step = FieldFit(model, kernels, Stopwatch(kernels.device))
    table = torch.empty(14, run.max_rays, device=kernels.device)
    block = RayBlock(table.T, range(run.max_rays))
    card.reply(200_000, 150_000, 20_000, 100)
    card.reply(260_000, dtype=np.int32)

    def update() -> None:
        step._batch.rays = 8192  # or it would adapt to the scripted counts
        step.update(range(LATE_STEP, LATE_STEP + 1), block)

    return update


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
    kernels, shard, camera = card.kernels(), 40_000_000 // size, camera_of(4608, 3456)
    run = parse_run({"batch_size": BATCH, "max_gaussians": 40_000_000, "densify_every": 10**6}, "")
    start = Splats(torch.empty(shard, 64, device=kernels.device), 3)
    step = GrendelFit(start, run, 1.0, kernels, _LikeRanks(Stopwatch(kernels.device), size))
    step._densifier.after_update = lambda _: False
    # Views of unequal cost, so that the cuts fall inside them.
    costs = np.random.default_rng(0).uniform(0.5, 1.5, BATCH)
    step._balancer._cost = lambda view, _: np.full(band_count(camera), costs[view])
    division = step.divide(range(BATCH), ["photo"] * BATCH, [camera] * BATCH)
    views = [
        view_of(camera, kernels.device, len(with_halo(piece.rows, camera)))
        for piece in division.of(RANK)
    ]
    sent = [shard // 50] * len(division.pieces)
    card.reply(PAIRS)
    card.reply(sent)
    card.reply(sum(sent), dtype=np.int32)
    card.fill(1.0, np.float32)  # each band's share of a piece's time
    return lambda: step.update(range(LATE_STEP, LATE_STEP + BATCH), (division, views))
