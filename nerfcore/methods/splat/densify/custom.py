"""A method's own rule for growing and pruning splats."""

import torch
from torch import Tensor

from nerfcore.errors import TrainingError
from nerfcore.methods.hooks import seeded
from nerfcore.methods.splat.densify.classic import ClassicDensifier
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats


class Densification:
    """One round. `prune`, `clone` and `split` take a mask (N,) or indices, and apply at its end."""

    def __init__(
        self,
        splats: Splats,
        gradient: Tensor,
        visibility_count: Tensor,
        room: int,
        rounds_left: int,
        step: int,
        extent: float,
    ) -> None:
        self.splats = splats
        self.gradient = gradient  # (N,) view-space, summed over the views since the last round
        self.visibility_count = visibility_count  # (N,) of those views
        self.room = room  # how many splats may be added. A clone or a split adds one
        self.rounds_left = rounds_left  # after this one
        self.step, self.extent = step, extent  # `extent` is the scene's size
        self._pruned, self._cloned, self._split = (
            torch.zeros_like(gradient, dtype=torch.bool) for _ in range(3)
        )

    def prune(self, chosen: Tensor) -> None:
        self._pruned[chosen] = True

    def clone(self, chosen: Tensor) -> None:
        self._cloned[chosen] = True

    def split(self, chosen: Tensor) -> None:
        """Each becomes two smaller splats, sampled from it."""
        self._split[chosen] = True


class CustomDensifier(ClassicDensifier):
    run: SplatMethod

    def _densify(self, steps: range) -> None:
        splats, tally, may_grow = self.optimizer.splats, self._tally, self.may_grow()
        room = self.portion(max(0, self.memory.cap - self.shares.total), len(splats))
        left = self._window.left_after(steps)
        this = Densification(
            splats, tally.gradient * may_grow, tally.views, room, left, steps.stop, self.extent
        )
        with seeded(splats.means.device, self.run.seed, steps.start):
            self.run.grow_and_prune(this)
        alive = ~self.unfrozen(this._pruned)
        split = (this._split & alive & may_grow).nonzero()[:, 0]
        cloned = (this._cloned & alive & may_grow).nonzero()[:, 0]
        if (added := len(split) + len(cloned) - int(this._pruned.sum())) > room:
            raise TrainingError(
                f"At step {steps.stop}, `{self.run.model}` added {added:,} splats, and there was "
                f"room for {room:,}. Keep `grow_and_prune` within `room`."
            )
        room += int((~alive).sum())  # frozen splats stay, and so make none
        split = split[:room]
        self.clone_and_split(alive, cloned[: room - len(split)], split, steps)
