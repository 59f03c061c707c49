"""Clone, split and prune (Kerbl et al., 2023)."""

import math

import torch
from torch import Tensor

from nerfcore.kernels import layout
from nerfcore.kernels.torch_maths import rotation_matrices
from nerfcore.methods.splat.densify.tallying import TallyingDensifier
from nerfcore.schedule import Draw, passes

_RESET_OPACITY = 0.01
_SPLIT_SIZE = 0.01  # in scene extents, as is the next
_PRUNE_SIZE = 0.1
_SPLIT_SHRINK = 1.6
_FEWEST_STEPS_BETWEEN_RESETS = 500  # opacities need them to recover


class ClassicDensifier(TallyingDensifier):
    def _prepare(self) -> None:
        super()._prepare()
        run = self.run
        self._threshold = run.densify_threshold or (8e-4 if self.wants_absgrad else 2e-4)
        self._reset_period = max(
            -(-self._window.stop // (run.opacity_resets + 1)), _FEWEST_STEPS_BETWEEN_RESETS
        )

    def after_update(self, steps: range) -> bool:
        due = super().after_update(steps)
        if self._reset_is_due(steps):
            logit = math.log(_RESET_OPACITY / (1 - _RESET_OPACITY))
            logits = self.optimizer.splats.opacity_logits
            logits.masked_fill_(self.unfrozen(logits > logit), logit)
            self.optimizer.forget(slice(None), layout.OPACITY_LOGIT)
            if self.has_frozen:
                self.optimizer.freeze(self.optimizer.frozen())
        return due

    def _reset_is_due(self, steps: range) -> bool:
        time_left = self._window.stop - steps.stop
        return passes(steps, self._reset_period) and time_left >= self._reset_period // 2

    def _densify(self, steps: range) -> None:
        splats = self.optimizer.splats
        size = splats.log_scales.amax(1).exp() / self.extent
        alive = self._useful()
        if steps.start > self._reset_period:
            alive &= ~self.unfrozen(size > _PRUNE_SIZE)

        # Cloning and splitting each add one splat. Under the cap, the largest gradients go first.
        gradient = (alive & self.may_grow()) * self._tally.gradient / self._tally.views.clamp(min=1)
        room = self.memory.cap - self.total_of(int(alive.sum()))
        if self.run.densify_paced:
            # Or the first few rounds use it all up, before it is clear where detail is missing.
            room //= 1 + self._window.left_after(steps)
        chosen = (gradient >= self._threshold).nonzero()[:, 0]
        room = self.among_largest(gradient[chosen], room)
        if len(chosen) > room:
            chosen = (
                chosen[gradient[chosen].argsort(descending=True, stable=True)[:room]].sort().values
            )
        large = size[chosen] > _SPLIT_SIZE
        self.clone_and_split(alive, chosen[~large], chosen[large], steps)

    def clone_and_split(self, alive: Tensor, cloned: Tensor, split: Tensor, steps: range) -> None:
        """`alive` is a mask, and the others are indices."""
        alive[split] = False
        kept, copied = alive.nonzero()[:, 0], torch.cat([cloned, split, split])
        self.memory.make_room(len(kept) + len(copied), len(split))
        self.optimizer.rearrange(kept, copied)
        self._scatter_last(2 * len(split), steps)

    def _scatter_last(self, count: int, steps: range) -> None:
        """Turn copies of split splats into smaller ones, sampled from their parents."""
        splats = self.optimizer.splats
        last = slice(len(splats) - count, None)
        draws = self.random(Draw.DENSIFY, steps).standard_normal((count, 3))
        local = splats.parameters.new_tensor(draws) * splats.log_scales[last].exp()
        splats.means[last] += (rotation_matrices(splats.rotations[last]) * local[:, None]).sum(2)
        splats.log_scales[last] -= math.log(_SPLIT_SHRINK)
