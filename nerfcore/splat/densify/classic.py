"""Clone, split and prune (Kerbl et al., 2023)."""

import math

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.torch_maths import rotation_matrices
from nerfcore.schedule import Draw, halvings, passes
from nerfcore.splat.densify.base import Densifier
from nerfcore.splat.schedule import DensifyWindow

_PRUNE_OPACITY = 0.005
_RESET_OPACITY = 0.01
_SPLIT_SIZE = 0.01  # in scene extents, as is the next
_PRUNE_SIZE = 0.1
_SPLIT_SHRINK = 1.6
_ENOUGH_SIGHTINGS = 20  # to tell that a splat is of no use, and not just hidden from some views
_FEWEST_STEPS_BETWEEN_RESETS = 500  # opacities need them to recover


class ClassicDensifier(Densifier):
    def _prepare(self) -> None:
        run = self.run
        self._window = DensifyWindow(run, default_until=1 / 2)
        absolute = run.densify_gradient == "absolute"
        self._pull_columns = layout.ABSOLUTE_PULL if absolute else layout.CENTER
        self._threshold = run.densify_threshold or (8e-4 if absolute else 2e-4)
        self._reset_period = max(
            -(-self._window.stop // (run.opacity_resets + 1)), _FEWEST_STEPS_BETWEEN_RESETS
        )
        self._restart_statistics()

    def observes(self, steps: range) -> bool:
        return steps.stop <= self._window.stop

    def observe(
        self,
        steps: range,
        camera: Camera,
        screen: Tensor,
        d_screen: Tensor,
        rows: Tensor | None = None,
    ) -> None:
        if not self.observes(steps):
            return
        # The threshold is for one view's gradient, in units of half the image.
        x, y = d_screen[:, self._pull_columns].unbind(1)
        pull = (x * x).addcmul_(y, y, value=(camera.height / camera.width) ** 2).sqrt_()

        def tally(total: Tensor, values: Tensor, factor: float = 1) -> None:
            if rows is None:
                total.add_(values, alpha=factor)
            else:
                total.index_add_(0, rows, values, alpha=factor)

        tally(self._pull, pull.mul_(len(steps) * camera.width / 2))
        tally(self._sightings, screen[:, layout.OPACITY].ceil())
        if self.run.prune_weight:
            tally(self._weight, d_screen[:, layout.WEIGHT], 4 ** halvings(self.run, steps.start))

    def after_update(self, steps: range) -> bool:
        if due := self._window.is_due(steps):
            self._densify(steps)
        if self._reset_is_due(steps):
            logit = math.log(_RESET_OPACITY / (1 - _RESET_OPACITY))
            self.optimizer.splats.opacity_logits.clamp_(max=logit)
            self.optimizer.forget(slice(None), layout.OPACITY_LOGIT)
        return due

    def _reset_is_due(self, steps: range) -> bool:
        time_left = self._window.stop - steps.stop
        return passes(steps, self._reset_period) and time_left >= self._reset_period // 2

    def _densify(self, steps: range) -> None:
        splats = self.optimizer.splats
        size = splats.log_scales.amax(1).exp() / self.extent
        alive = splats.opacity_logits.sigmoid() >= _PRUNE_OPACITY
        if self.run.prune_weight:
            useful = self._weight >= self.run.prune_weight * self._sightings
            alive &= useful | (self._sightings < _ENOUGH_SIGHTINGS)
        if steps.start > self._reset_period:
            alive &= size <= _PRUNE_SIZE

        # Cloning and splitting each add one splat. Under the cap, the strongest pulls go first.
        pull = (alive & self.may_grow()) * self._pull / self._sightings.clamp(min=1)
        room = self.cap() - self.shares.summed(int(alive.sum()))
        if self.run.densify_paced:
            # Or the first few rounds use it all up, before it is clear where detail is missing.
            room //= 1 + self._window.left_after(steps)
        chosen = (pull >= self._threshold).nonzero()[:, 0]
        room = self.shares.among_strongest(pull[chosen], room)
        if len(chosen) > room:
            chosen = chosen[pull[chosen].argsort(descending=True, stable=True)[:room]].sort().values
        large = size[chosen] > _SPLIT_SIZE
        cloned, split = chosen[~large], chosen[large]
        alive[split] = False
        self.optimizer.rearrange(alive.nonzero()[:, 0], torch.cat([cloned, split, split]))
        self._scatter_last(2 * len(split), steps)
        self._restart_statistics()

    def _scatter_last(self, count: int, steps: range) -> None:
        """Turn copies of split splats into smaller ones, drawn from their parents."""
        splats = self.optimizer.splats
        rows = slice(len(splats) - count, None)
        draws = self.random(Draw.DENSIFY, steps).standard_normal((count, 3))
        local = splats.table.new_tensor(draws) * splats.log_scales[rows].exp()
        splats.means[rows] += (rotation_matrices(splats.rotations[rows]) * local[:, None]).sum(2)
        splats.log_scales[rows] -= math.log(_SPLIT_SHRINK)

    def _restart_statistics(self) -> None:
        splats = self.optimizer.splats
        self._pull, self._sightings, self._weight = (
            splats.table.new_zeros(len(splats)) for _ in range(3)
        )

    def state(self) -> dict[str, Tensor]:
        weight = {"densify.weight": self._weight} if self.run.prune_weight else {}
        return {"densify.pull": self._pull, "densify.sightings": self._sightings, **weight}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._pull, self._sightings = state["densify.pull"], state["densify.sightings"]
        self._weight = state.get("densify.weight", self._weight)
