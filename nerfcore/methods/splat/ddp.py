"""Splats under DDP: every rank holds them all, and renders its share of each batch."""

import logging
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from nerfcore.geometry.camera import Float64
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.splat.densify.base import Shares
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep
from nerfcore.parallel.ddp import faults_of_replicas
from nerfcore.parallel.ranks import Ranks

log = logging.getLogger(__name__)


class RankShares(Shares):
    """Reductions over the ranks of a job."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def all_reduce_sum(self, values: Float64) -> Float64:
        return np.asarray(self._ranks.gather(values.ravel()).sum(axis=0)).reshape(values.shape)

    def all_reduce_max(self, value: float) -> float:
        return float(self._ranks.gather([value]).max())


class DdpSplatStep(SplatStep):
    """Rank r of G takes the views r, r + G, ... of a batch."""

    def __init__(
        self, start: Splats, run: SplatMethod, extent: float, kernels: Kernels, ranks: Ranks
    ) -> None:
        super().__init__(start, run, extent, kernels, ranks.clock, RankShares(ranks))
        self._ranks = ranks
        self._culler, self._fused = None, False  # the others' views move other splats
        if run.batch_size % ranks.size:
            log.warning(
                "`batch_size: %d` leaves ranks idle, as `ddp` shares out whole views: "
                "make it a multiple of %d, or use `strategy: grendel`",
                run.batch_size,
                ranks.size,
            )

    def own_steps(self, steps: range) -> range:
        return steps[self._ranks.rank :: self._ranks.size]

    def _backpropagate(self, steps: range, views: Sequence[View]) -> Tensor:
        tallies = [*self._densifier.state().values()] if self._densifier.observes(steps) else []
        for tally in [] if self._ranks.leads else tallies:
            tally.zero_()  # so that the sum counts the earlier steps once
        loss = super()._backpropagate(steps, views)
        for tensor in (self._optimizer.gradient, *tallies):
            self._ranks.sum_(tensor)
        return loss

    def faults(self) -> list[str]:
        return faults_of_replicas(self._ranks, super().faults(), {"splats": self.splats.parameters})
