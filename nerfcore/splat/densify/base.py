"""The hooks by which a training step lets splats be added, moved and removed."""

from torch import Tensor

from nerfcore.config.run import SplatRun
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Kernels
from nerfcore.splat.optimizer import SplatOptimizer


class Densifier:
    """As it stands, `densify: none`. Subclasses never exceed `run.max_gaussians`."""

    def __init__(
        self, optimizer: SplatOptimizer, run: SplatRun, extent: float, kernels: Kernels
    ) -> None:
        self.optimizer, self.run, self.extent, self.kernels = optimizer, run, extent, kernels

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
