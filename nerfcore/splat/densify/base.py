"""The hooks by which a training step lets splats be added, moved and removed."""

import logging

from torch import Tensor

from nerfcore.config.run import SplatRun
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Kernels
from nerfcore.splat.optimizer import SplatOptimizer

log = logging.getLogger(__name__)

_FULLEST_MEMORY = 0.85  # the rest is for a heavier view than any so far, and for fragmentation


class Densifier:
    """As it stands, `densify: none`. Subclasses never exceed `cap`."""

    def __init__(
        self, optimizer: SplatOptimizer, run: SplatRun, extent: float, kernels: Kernels
    ) -> None:
        self.optimizer, self.run, self.extent, self.kernels = optimizer, run, extent, kernels
        self._warned = False

    def cap(self) -> int:
        """The most splats that there may be after this round."""
        count, pressure = len(self.optimizer.splats), self.kernels.memory_pressure()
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

    def observe(self, steps: range, camera: Camera, screen: Tensor, d_screen: Tensor) -> None:
        """Called for each view of the batch, with its share of the batch's gradient."""

    def before_update(self) -> None:
        """May add to the gradient."""

    def after_update(self, steps: range) -> None:
        """May change the splats."""

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass
