"""What the densifiers that go by view-space gradients share: sums over views, and pruning."""

from torch import Tensor

from nerfcore.kernels import layout
from nerfcore.kernels.interface import BatchTally, Tally
from nerfcore.methods.splat.densify.base import Densifier
from nerfcore.methods.splat.schedule import DensifyWindow
from nerfcore.schedule import halvings

_PRUNE_OPACITY = 0.005
_ENOUGH_VIEWS = 20  # to tell that a splat is of no use, and not just hidden from some views


class TallyingDensifier(Densifier):
    def _prepare(self) -> None:
        self._window = DensifyWindow(self.run, default_until=1 / 2)
        self._restart_tally()

    @property
    def wants_absgrad(self) -> bool:
        return self.run.densify_gradient == "absolute"

    def observes(self, steps: range) -> bool:
        return steps.stop <= self._window.stop

    def tally_for(self, steps: range) -> BatchTally | None:
        if not self.observes(steps):
            return None
        columns = layout.ABSGRAD if self.wants_absgrad else layout.CENTER
        # Thresholds are for one view's gradient, in units of half the image.
        return BatchTally(
            self._tally, columns, len(steps) / 2, 4 ** halvings(self.run, steps.start)
        )

    def after_update(self, steps: range) -> bool:
        if due := self._window.is_due(steps):
            self.memory.try_round(lambda: self._densify(steps))
            self._restart_tally()
        return due

    def _densify(self, steps: range) -> None:
        raise NotImplementedError

    def _useful(self) -> Tensor:
        """Which splats escape pruning."""
        useful, tally = (
            self.optimizer.splats.opacity_logits.sigmoid() >= _PRUNE_OPACITY,
            self._tally,
        )
        if least := self.run.prune_weight:
            useful &= (tally.weight >= least * tally.views) | (tally.views < _ENOUGH_VIEWS)
        return ~self.unfrozen(~useful)

    def _restart_tally(self) -> None:
        parameters = self.optimizer.splats.parameters
        self._tally = Tally(*(parameters.new_zeros(len(parameters)) for _ in range(3)))

    def state(self) -> dict[str, Tensor]:
        tally = self._tally
        weight = {"densify.weight": tally.weight} if self.run.prune_weight else {}
        return {"densify.pull": tally.gradient, "densify.sightings": tally.views, **weight}

    def restore(self, state: dict[str, Tensor]) -> None:
        gradient, views = state["densify.pull"], state["densify.sightings"]
        self._tally = Tally(gradient, views, state.get("densify.weight", views * 0))
