"""The hooks by which a training step lets splats be added, moved and removed."""

import numpy as np
from torch import Tensor

from nerfcore.geometry.camera import Float64
from nerfcore.geometry.region import Region
from nerfcore.kernels.interface import BatchTally, Kernels
from nerfcore.methods.splat.memory import MemoryGuard
from nerfcore.methods.splat.optimizer import SplatOptimizer
from nerfcore.methods.splat.settings import SplatRun
from nerfcore.schedule import Draw, generator


class Shares:
    """This rank's part of the model, and reductions over all parts. By default there is one."""

    number = 0  # of our share
    total = 0  # splats in the whole

    def recount(self, own: int) -> None:
        self.total = own

    def all_reduce_count(self, count: int) -> int:
        """A count of splats, summed over shards. Replicas hold the same ones, and sum nothing."""
        return count

    def all_reduce_sum(self, values: Float64) -> Float64:
        return values

    def all_reduce_max(self, value: float) -> float:
        return value

    def portion(self, amount: int, claim: float) -> int:
        """This shard's part of the amount, split in proportion to all shards' claims."""
        return amount

    def among_largest(self, values: Tensor, room: int) -> int:
        """How many of this shard's values are among the `room` largest of all shards."""
        return min(len(values), room)


class Densifier:
    """The base class does nothing, which is `densify: none`. Subclasses keep to `memory.cap`."""

    def __init__(
        self,
        optimizer: SplatOptimizer,
        run: SplatRun,
        extent: float,
        kernels: Kernels,
        shares: Shares,
    ) -> None:
        self.optimizer, self.run, self.extent, self.kernels = optimizer, run, extent, kernels
        self.shares, self.memory = shares, MemoryGuard(optimizer, run, kernels, shares)
        self.region, self.has_frozen = Region(), False
        self._prepare()

    def _prepare(self) -> None:
        """A subclass's own set-up."""

    # The collectives of a round. Their arguments are on the host by the time that the ranks agree.

    def total_of(self, count: int) -> int:
        self.memory.agree()
        return self.shares.all_reduce_count(count)

    def portion(self, amount: int, claim: float) -> int:
        self.memory.agree()
        return self.shares.portion(amount, claim)

    def among_largest(self, values: Tensor, room: int) -> int:
        values = values.cpu() if self.run.rank_strategy == "grendel" else values  # only shards read
        self.memory.agree()
        return self.shares.among_largest(values, room)

    def may_grow(self) -> Tensor:
        """Which splats lie where detail is wanted."""
        return self.unfrozen(self.region.contains_means(self.optimizer.splats.means))

    def unfrozen(self, chosen: Tensor) -> Tensor:
        """Of a mask of splats, those that training may change."""
        return chosen & ~self.optimizer.frozen() if self.has_frozen else chosen

    def random(self, draw: Draw, steps: range) -> np.random.Generator:
        return generator(self.run.seed, draw, steps.start, self.shares.number)

    @property
    def wants_absgrad(self) -> bool:
        return False

    def observes(self, steps: range) -> bool:
        """Whether these steps add to the state, which is then a sum over views."""
        return False

    def tally_for(self, steps: range) -> BatchTally | None:
        """What the backward pass is to add up from each of these steps' views."""
        return None

    def before_update(self) -> None:
        """May add to the gradient."""

    def after_update(self, steps: range) -> bool:
        """May change the splats. Returns whether splats may have come or gone."""
        return False

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass
