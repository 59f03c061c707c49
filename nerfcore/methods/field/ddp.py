"""A field under DDP: every rank holds it, and trains on its share of each batch's rays."""

from collections.abc import Callable

from torch import Tensor

from nerfcore.kernels.interface import Kernels
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.step import FieldStep
from nerfcore.parallel.ddp import faults_of_replicas
from nerfcore.parallel.ranks import Ranks


class DdpFieldStep(FieldStep):
    def __init__(self, model: FieldModel, kernels: Kernels, ranks: Ranks) -> None:
        super().__init__(model, kernels, ranks.clock)
        self._ranks, self._own = ranks, slice(ranks.rank, None, ranks.size)
        self._has_replicas = ranks.size > 1

    def _start_sum(self, tensor: Tensor) -> Callable[[], None]:
        return self._ranks.start_sum(tensor)

    def faults(self) -> list[str]:
        return faults_of_replicas(self._ranks, super().faults(), self.model.state_dict())
