"""The hooks by which a training step lets splats be added, moved and removed."""

import logging

import numpy as np
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.region import Region
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.splat.optimizer import SplatOptimizer
from nerfcore.methods.splat.settings import SplatRun
from nerfcore.schedule import Draw, generator

log = logging.getLogger(__name__)

_FULLEST_MEMORY = 0.85  # the rest is for a heavier view than any so far, and for fragmentation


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
    """The base class does nothing, which is `densify: none`. Subclasses never exceed `cap`."""

    def __init__(
        self,
        optimizer: SplatOptimizer,
        run: SplatRun,
        extent: float,
        kernels: Kernels,
        shares: Shares,
    ) -> None:
        self.optimizer, self.run, self.extent, self.kernels = optimizer, run, extent, kernels
        self.shares, self._warned = shares, False
        self.region = Region()
        self._prepare()

    def _prepare(self) -> None:
        """A subclass's own set-up."""

    def cap(self) -> int:
        """The most splats that there may be after this round."""
        count, pressure = (
            self.shares.total,
            self.shares.all_reduce_max(self.kernels.memory_pressure()),
        )
        if not pressure:
            return self.run.max_gaussians
        # As if all memory grew with the splats, which errs on the safe side.
        affordable = max(count, int(count * _FULLEST_MEMORY / pressure))
        if affordable < min(1.05 * count, self.run.max_gaussians) and not self._warned:
            log.warning(
                "the GPU's memory is nearly full, so growth stops near %d splats", affordable
            )
            self._warned = True
        return min(affordable, self.run.max_gaussians)

    def may_grow(self) -> Tensor:
        """Which splats lie where detail is wanted."""
        return self.region.contains_means(self.optimizer.splats.means)

    def random(self, draw: Draw, steps: range) -> np.random.Generator:
        return generator(self.run.seed, draw, steps.start, self.shares.number)

    @property
    def wants_absgrad(self) -> bool:
        return False

    def observes(self, steps: range) -> bool:
        """Whether these steps add to the state, which is then a sum over views."""
        return False

    def observe(
        self,
        steps: range,
        camera: Camera,
        projected: Tensor,
        d_projected: Tensor,
        indices: Tensor | None = None,
    ) -> None:
        """Called for each view of the batch, with its share of the gradient of these splats."""

    def before_update(self) -> None:
        """May add to the gradient."""

    def after_update(self, steps: range) -> bool:
        """May change the splats. Returns whether splats may have come or gone."""
        return False

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass
