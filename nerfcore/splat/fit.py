"""One training step of splats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nerfcore.config.run import SplatRun
from nerfcore.errors import TrainingError
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Color, Kernels, Target
from nerfcore.kernels.timing import Stopwatch
from nerfcore.schedule import Draw, generator
from nerfcore.splat.densify.base import Densifier
from nerfcore.splat.densify.classic import ClassicDensifier
from nerfcore.splat.densify.mcmc import McmcDensifier
from nerfcore.splat.model import Splats
from nerfcore.splat.optimizer import SplatOptimizer
from nerfcore.splat.schedule import active_degree

_DENSIFIERS = {"none": Densifier, "classic": ClassicDensifier, "mcmc": McmcDensifier}


class SplatFit:
    def __init__(
        self, start: Splats, run: SplatRun, extent: float, kernels: Kernels, clock: Stopwatch
    ) -> None:
        self._run, self._kernels, self._clock = run, kernels, clock
        self._optimizer = SplatOptimizer(start, run, extent, kernels)
        self._densifier = _DENSIFIERS[run.densify](self._optimizer, run, extent, kernels)

    @property
    def splats(self) -> Splats:
        return self._optimizer.splats

    def update(self, steps: range, views: Sequence[View]) -> Tensor:
        """One update on a view for each of `steps`. Returns their mean loss."""
        losses = [self._backpropagate(steps, *pair) for pair in zip(steps, views, strict=True)]
        self._densifier.before_update()
        self._optimizer.update(steps)
        self._clock.lap("optimizer")
        self._densifier.after_update(steps)
        self._clock.lap("densify")
        if not len(self.splats):
            raise TrainingError(
                f"By step {steps.stop} every splat had faded or grown too large, and was pruned. "
                "The poses probably do not fit the photos, or the photos are blank."
            )
        return sum(losses[1:], losses[0])

    def _backpropagate(self, steps: range, step: int, view: View) -> Tensor:
        kernels, lap = self._kernels, self._clock.lap
        camera, table = view.camera, self.splats.table
        rows, degree = range(camera.height), active_degree(self._run, steps.start)
        target = Target(view.pixels, view.valid, self._background(step, view))
        scale = 1 / (3 * max(view.valid_count, 1) * len(steps))
        ssim_weight = self._run.ssim_weight * scale

        screen = kernels.project(table, camera, degree)
        lap("project")
        raster = kernels.rasterize(screen, camera.width, rows, target.background)
        lap("rasterize")
        loss, d_image = kernels.photometric_loss(
            raster.image, target, rows, scale - ssim_weight, ssim_weight
        )
        lap("loss")
        d_screen = kernels.rasterize_backward(raster, d_image)
        lap("rasterize_backward")
        kernels.project_backward(table, camera, degree, d_screen, self._optimizer.gradient)
        lap("project_backward")
        self._densifier.observe(steps, camera, screen, d_screen)
        lap("densify")
        return loss

    def _background(self, step: int, view: View) -> Color:
        """Random behind alpha, or splats of the background's colour could float there unseen."""
        if view.pixels.shape[2] == 3:
            return 0.0, 0.0, 0.0
        red, green, blue = generator(self._run.seed, Draw.BACKGROUND, step).random(3).tolist()
        return red, green, blue

    def faults(self) -> list[str]:
        # The sum is finite only if all its terms are, and is far quicker to find.
        if all(table.sum().isfinite() for table in self._optimizer.state().values()):
            return []
        counts = {
            name: int((~torch.isfinite(values)).reshape(len(values), -1).any(1).sum())
            for name, values in self.splats.parts().items()
        }
        named = [f"the {name} of {count} splats" for name, count in counts.items() if count]
        return named or ["Adam's moments"]

    def state(self) -> dict[str, Tensor]:
        return self._optimizer.state() | self._densifier.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        state = {name: value.to(self._kernels.device) for name, value in state.items()}
        self._optimizer.restore(state)
        self._densifier.restore(state)
