"""Data parallelism: every rank holds the whole model, and trains on its share of each batch."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nerfcore.config.run import SplatRun
from nerfcore.errors import TrainingError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.step import FieldStep
from nerfcore.methods.splat.densify.base import Shares
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep
from nerfcore.parallel.ranks import Ranks

log = logging.getLogger(__name__)


class RankShares(Shares):
    """The rank with the least room sets the limit for all."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def all_reduce_sum(self, values: Float64) -> Float64:
        return np.asarray(self._ranks.gather(values.ravel()).sum(axis=0)).reshape(values.shape)

    def all_reduce_max(self, value: float) -> float:
        return float(self._ranks.gather([value]).max())


class DdpSplatStep(SplatStep):
    """Rank r of G takes the views r, r + G, ... of a batch."""

    def __init__(
        self, start: Splats, run: SplatRun, extent: float, kernels: Kernels, ranks: Ranks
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
        return _if_alike(self._ranks, super().faults(), {"splats": self.splats.parameters})


class DdpFieldStep(FieldStep):
    def __init__(self, model: FieldModel, kernels: Kernels, ranks: Ranks) -> None:
        super().__init__(model, kernels, ranks.clock)
        self._ranks, self._own = ranks, slice(ranks.rank, None, ranks.size)

    def _all_reduce_sum(self, tensor: Tensor) -> Tensor:
        return self._ranks.sum_(tensor)

    def faults(self) -> list[str]:
        return _if_alike(self._ranks, super().faults(), self.model.state_dict())


def _if_alike(ranks: Ranks, faults: list[str], state: dict[str, Tensor]) -> list[str]:
    """Only one replica is saved, so one that had drifted would otherwise never show."""

    def fingerprint(tensor: Tensor) -> float:
        exact = tensor.view(torch.int32) if tensor.dtype == torch.float32 else tensor
        return float(exact.sum(dtype=torch.int32))

    prints = ranks.gather([len(faults), *map(fingerprint, state.values())])
    if not prints[:, 0].any():
        for name, column in zip(state, prints.T[1:], strict=True):
            if (column != column[0]).any():
                raise TrainingError(
                    f"The ranks' copies of `{name}` have come to differ. Their processors or GPUs "
                    "round differently, or one is faulty: use nodes of one kind."
                )
    return faults
