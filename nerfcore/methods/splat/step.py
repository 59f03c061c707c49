"""One training step of splats."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nerfcore.errors import TrainingError
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.region import Region
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.splat import surface_loss
from nerfcore.methods.splat.corrections import Corrections
from nerfcore.methods.splat.culling import Culler
from nerfcore.methods.splat.densify.base import Densifier, Shares
from nerfcore.methods.splat.densify.classic import ClassicDensifier
from nerfcore.methods.splat.densify.custom import CustomDensifier
from nerfcore.methods.splat.densify.error import ErrorDensifier
from nerfcore.methods.splat.densify.mcmc import McmcDensifier
from nerfcore.methods.splat.losses import add_regularization, l1_ssim, own_loss, with_halo
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.optimizer import SplatOptimizer
from nerfcore.methods.splat.schedule import active_degree
from nerfcore.methods.splat.strips import Strips
from nerfcore.methods.splat.surface_loss import SurfaceLoss
from nerfcore.schedule import passes
from nerfcore.train.views import background_for

log = logging.getLogger(__name__)

_DENSIFIERS = {
    "none": Densifier,
    "classic": ClassicDensifier,
    "error": ErrorDensifier,
    "mcmc": McmcDensifier,
}
_STEPS_BETWEEN_LIMITS, _STEPS_BETWEEN_FREEZES = 8, 1000
_MOST_RETRIES = 4  # in one step


class SplatStep:
    def __init__(
        self,
        start: Splats,
        run: SplatMethod,
        extent: float,
        kernels: Kernels,
        clock: Stopwatch,
        shares: Shares | None = None,
    ) -> None:
        self._run, self._kernels, self._clock = run, kernels, clock
        self._optimizer = SplatOptimizer(start, run, extent, kernels)
        self._shares = shares or Shares()
        self._shares.recount(len(start))
        self.corrections: Corrections | None = None
        self.surface_loss: SurfaceLoss | None = None
        self._has_own_loss = run.overrides("loss")
        self._is_regularized = run.overrides("regularization")
        moves_unseen = run.densify == "mcmc" or self._is_regularized
        self._culler = Culler(kernels) if run.sparse_adam and not moves_unseen else None
        # Whether one view's backward pass is the whole gradient, so that Adam can be part of it.
        self._fused = run.batch_size == 1 and not moves_unseen
        self._strips = Strips(kernels, may_split=not self._has_own_loss)
        self._indices: Tensor | None = None  # that this update works on, if not all
        is_custom = run.overrides("grow_and_prune") and run.densify != "none"
        densifier = CustomDensifier if is_custom else _DENSIFIERS[run.densify]
        self._densifier = densifier(self._optimizer, run, extent, kernels, self._shares)
        self.memory = self._densifier.memory
        self.free_photos: Callable[[], bool] = lambda: False  # says whether a GPU held any

    @property
    def splats(self) -> Splats:
        return self._optimizer.splats

    @property
    def count(self) -> int:
        """Of the whole model."""
        return self._shares.total

    def keep_to(self, region: Region) -> None:
        self._densifier.region = region

    def freeze(self, chosen: Tensor) -> None:
        """These splats, as a mask, are rendered and never changed."""
        self._optimizer.freeze(chosen.to(self._kernels.device))
        self._densifier.has_frozen = True

    def own_steps(self, steps: range) -> Sequence[int]:
        """Those of a batch whose views `update` is to be given."""
        return steps

    def update(self, steps: range, views: Any) -> Tensor:
        """One update on a view for each of `steps`. Returns our share of their mean loss."""
        loss = self._backpropagate_within_memory(steps, views)
        if not self._is_fused(steps):
            self._densifier.before_update()
            if self._is_regularized:
                term = add_regularization(
                    self._run, self.splats, self._optimizer.gradient, steps.start
                )
                loss = loss + term / self._run.world_size  # the ranks' losses are summed
            self._optimizer.update(steps, self._indices)
            if self._spheres is not None:
                self._kernels.bounding_spheres(self.splats.parameters, self._spheres, self._indices)
        if self.corrections and not self.corrections.is_frozen:
            self.corrections.update(
                steps.start, self._shares.all_reduce_sum(self.corrections.gradient)
            )
        if passes(steps, _STEPS_BETWEEN_LIMITS):
            self._keep_to_region()
        if self._densifier.has_frozen and passes(steps, _STEPS_BETWEEN_FREEZES):
            self._optimizer.freeze(self._optimizer.frozen())
        self._clock.lap("optimizer")
        if self._densifier.after_update(steps):
            self._after_densification()
        self._clock.lap("densify")
        if not self.count:
            raise TrainingError(
                f"By step {steps.stop} every splat had faded or grown too large, and was pruned. "
                "The poses probably do not fit the photos, or the photos are blank."
            )
        return loss

    def _is_fused(self, steps: range) -> bool:
        return self._fused and not surface_loss.is_due(self._run, steps)

    def _backpropagate_within_memory(self, steps: range, views: Any) -> Tensor:
        # With other ranks there is no way back, as they are already in the step's collectives.
        for _ in range(_MOST_RETRIES if self._run.world_size == 1 else 0):
            with suppress(torch.OutOfMemoryError):
                return self._backpropagate(steps, views)
            self._optimizer.free_gradient()  # of the batch's earlier views
            if self.corrections:
                self.corrections.gradient[:] = 0
            if self.free_photos():
                log.warning("a step ran out of GPU memory, so the photos go back to the host")
            else:
                self.restore(self.memory.thinned(self.state()))
            self._strips.reset()
        return self._backpropagate(steps, views)

    def _backpropagate(self, steps: range, views: Any) -> Tensor:
        losses = []
        cameras = self._prepare([view.name for view in views], [view.camera for view in views])
        for step, given, camera in zip(self.own_steps(steps), views, cameras, strict=True):
            view = given if camera is given.camera else replace(given, camera=camera)
            projected = self._project(steps, camera)
            self._clock.lap("project")
            loss, d_projected = self._render_rows(
                steps, step, projected, view, range(view.camera.height)
            )
            self._project_backward(steps, camera, projected, d_projected)
            losses.append(loss)
        return sum(losses[1:], losses[0]) if losses else self.splats.parameters.new_zeros(())

    def _prepare(self, names: Sequence[str], cameras: Sequence[Camera]) -> list[Camera]:
        """Cull the splats for a batch, and return its cameras with their corrections."""
        corrected = list(
            map(self.corrections.camera, names, cameras) if self.corrections else cameras
        )
        if self._culler:
            self._indices = self._culler.in_view(self.splats.parameters, corrected)
            self._clock.lap("cull")
        return corrected

    @property
    def _spheres(self) -> Tensor | None:
        return self._culler.spheres if self._culler else None

    def _project(self, steps: range, camera: Camera) -> Tensor:
        """In a step with the surface loss, the splats' planes follow as three more columns."""
        view = camera, active_degree(self._run, steps.start), self._indices, self._run.antialiased
        projected = self._kernels.project(self.splats.parameters, *view)
        if not surface_loss.is_due(self._run, steps):
            return projected
        planes = self._kernels.planes(self.splats.parameters, camera, self._indices)
        return torch.cat([projected, planes], 1)

    def _render_rows(
        self, steps: range, step: int, projected: Tensor, view: View, rows: range
    ) -> tuple[Tensor, Tensor]:
        """The loss of these rows, and its gradient for the projected splats.

        The view holds the rows with their halo.
        """
        top = with_halo(rows, view.camera).start

        def render(strip: range) -> tuple[Tensor, Tensor]:
            held = with_halo(strip, view.camera)
            own = view if strip == rows else view.cropped(range(held.start - top, held.stop - top))
            return self._render_strip(steps, step, projected, own, strip)

        loss, d_projected = self._strips.summed(render, rows)
        if self.corrections:
            seen = view.camera, projected, d_projected
            self.corrections.observe_screen(view.name, steps.start, *seen)
        return loss, d_projected

    def _render_strip(
        self, steps: range, step: int, projected: Tensor, view: View, rows: range
    ) -> tuple[Tensor, Tensor]:
        kernels, lap, camera = self._kernels, self._clock.lap, view.camera
        rendered = with_halo(rows, camera)
        background = background_for(view, self._run.seed, step, self._densifier.region.backdrop)
        exposure, behind = self.corrections if self._run.exposure else None, background
        if exposure and view.pixels.shape[2] == 4:  # that background is in no photo
            behind = tuple((background / exposure.gains(view.name)).tolist())
        projected, planes = surface_loss.split(projected)
        bins = kernels.bin(projected, camera.width, rendered)
        raster = kernels.blend(bins, behind)
        lap("rasterize")
        image = raster.image
        if exposure:
            # A whole row of them is quicker to broadcast than one pixel.
            gains = image.new_tensor(exposure.gains(view.name)).repeat(camera.width, 1)
            image = image * gains
        if self._has_own_loss:
            loss, d_image = own_loss(self._run, image, view, background, step, len(steps))
        else:
            weight = self._run.ssim_weight
            loss, d_image = l1_ssim(kernels, image, view, rows, background, weight, len(steps))
        if exposure:
            exposure.observe_image(view, image, background, d_image)
            d_image *= gains
        lap("loss")
        absolute = self._densifier.wants_absgrad and self._densifier.observes(steps)
        d_projected = kernels.rasterize_backward(raster, d_image, absolute)
        lap("rasterize_backward")
        if planes is not None:
            assert self.surface_loss
            term, d_projected = self.surface_loss(bins, planes, view, rows, len(steps), d_projected)
            loss = loss + term
            lap("geometry")
        return loss, d_projected

    def _project_backward(
        self, steps: range, camera: Camera, projected: Tensor, d_projected: Tensor
    ) -> None:
        parameters, degree = self.splats.parameters, active_degree(self._run, steps.start)
        d_projected, d_planes = surface_loss.split(d_projected)
        optimizer, view = self._optimizer, (parameters, camera, degree, d_projected)
        antialiased = self._run.antialiased
        if d_planes is not None:
            self._kernels.planes_backward(
                parameters, camera, d_planes, optimizer.gradient, self._indices
            )
        if self._is_fused(steps):
            moments, step = (optimizer.first, optimizer.second), optimizer.adam_step(steps)
            self._kernels.project_update(
                *view, moments, step, self._indices, self._spheres, antialiased
            )
        else:
            self._kernels.project_backward(*view, optimizer.gradient, self._indices, antialiased)
        self._clock.lap("project_backward")
        self._tally(steps, camera, projected, d_projected)

    def _tally(self, steps: range, camera: Camera, projected: Tensor, d_projected: Tensor) -> None:
        if wanted := self._densifier.tally_for(steps):
            projected, d_projected = (surface_loss.split(t)[0] for t in (projected, d_projected))
            view = projected, d_projected, wanted.columns, wanted.factors(camera)
            self._kernels.tally_view(wanted.tally, *view, self._indices)
            self._clock.lap("densify")

    def _keep_to_region(self) -> None:
        if self._densifier.region.confine(self.splats.means) and self._spheres is not None:
            self._kernels.bounding_spheres(self.splats.parameters, self._spheres)
        if (largest := self._densifier.region.largest_scales(self.splats.means)) is not None:
            if self._densifier.has_frozen:
                largest.masked_fill_(self._optimizer.frozen(), torch.inf)
            self.splats.log_scales.clamp_(max=largest.log()[:, None])

    def _after_densification(self) -> None:
        self._shares.recount(len(self.splats))

    def faults(self) -> list[str]:
        # The sum is finite only if all its terms are, and is far quicker to find.
        if all(parameters.sum().isfinite() for parameters in self._optimizer.state().values()):
            return []
        counts = {
            name: int((~torch.isfinite(values)).unsqueeze(-1).flatten(1).any(1).sum())
            for name, values in self.splats.parts().items()
        }
        named = [f"the {name} of {count} splats" for name, count in counts.items() if count]
        return named or ["Adam's moments"]

    def limits(self) -> dict[str, int]:
        """What want of memory has changed."""
        return self.memory.limits() | self._strips.limits()

    def state(self) -> dict[str, Tensor]:
        return self._optimizer.state() | self._densifier.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        self._optimizer.clear()
        state = {name: value.to(self._kernels.device) for name, value in state.items()}
        self._optimizer.restore(state)
        self._densifier.restore(state)
        self._shares.recount(len(self.splats))
