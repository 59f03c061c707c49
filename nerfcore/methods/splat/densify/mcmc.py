"""Splats as samples of a Markov chain (Kheradmand et al., 2024).

The method's constants are for a scene of size one, so lengths here are divided by the extent.
"""

import math

import torch
from torch import Tensor

from nerfcore.methods.splat.densify.base import Densifier
from nerfcore.methods.splat.schedule import DensifyWindow, position_rate
from nerfcore.schedule import Draw

_DEAD_OPACITY = 0.005
_GROWTH = 1.05  # for every 100 of 30,000 steps
_FASTEST_GROWTH = 1.15
_PENALTY = 0.01  # on the mean opacity, and on the mean scale
_NOISE = 5e5
_MOST_COPIES = 51


class McmcDensifier(Densifier):
    def _prepare(self) -> None:
        run = self.run
        self._window = DensifyWindow(run, default_until=5 / 6)
        stretch = 300 * self._window.period / run.steps
        self._growth = min(_GROWTH**stretch, _FASTEST_GROWTH)

    def before_update(self) -> None:
        splats = self.optimizer.splats
        weight = _PENALTY / self.shares.total
        self.kernels.shrink_backward(
            splats.parameters, weight, weight / 3 / self.extent, self.optimizer.gradient
        )

    def after_update(self, steps: range) -> bool:
        if due := self._window.is_due(steps):
            self.memory.try_round(lambda: self._relocate_and_grow(steps))
        strength = _NOISE * position_rate(self.run, steps.start) * len(steps) ** 0.5 / self.extent
        key = int(self.random(Draw.NOISE, steps).integers(2**32))
        splats = self.optimizer.splats
        before = splats.means.clone() if self.has_frozen else None
        self.kernels.perturb(splats.parameters, strength, key)
        if before is not None:
            splats.means.copy_(before.where(self.optimizer.frozen()[:, None], splats.means))
        return due

    def _relocate_and_grow(self, steps: range) -> None:
        """Replace the dead, and add to the total, with copies of the living, sampled by opacity."""
        splats = self.optimizer.splats
        opacities = splats.opacity_logits.double().sigmoid()
        alive = (~self.unfrozen(~(opacities > _DEAD_OPACITY))).nonzero()[:, 0]
        total = min(self.memory.cap, math.ceil(self._growth * self.shares.total))
        # Whole numbers, as a GPU sums floats in any order, and replicas must draw alike.
        odds = (opacities * self.may_grow() * 2**20)[alive].long().cumsum(0).double()
        living = self.total_of(len(alive))
        if living in (0, total):
            return
        new = self.portion(total - living, float(odds[-1:].sum()))
        draws = self.random(Draw.DENSIFY, steps).random(new)
        copied = alive[
            torch.searchsorted(odds, odds.new_tensor(draws) * odds[-1:].sum()).sort().values
        ]

        sources, extra = torch.unique_consecutive(copied, return_counts=True)
        opacity, scale_factor = shared_among(opacities[sources], extra + 1)
        self.memory.make_room(len(alive) + new)
        splats.opacity_logits[sources] = opacity.clamp(_DEAD_OPACITY, 1 - 1e-7).logit().float()
        splats.log_scales[sources] += scale_factor.log().float()[:, None]
        self.optimizer.forget(sources)
        self.optimizer.rearrange(alive, copied)


def shared_among(opacity: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:
    """The opacity and scale factor with which so many copies look like the one splat.

    They match its peak, and its integral along a line through the centre. Takes float64: the
    binomial series alternates.
    """
    copies = copies.clamp(max=_MOST_COPIES)
    shared = 1 - (1 - opacity.clamp(max=1 - 1e-7)) ** (1 / copies.double())
    integral, term = torch.zeros_like(shared), -torch.ones_like(shared)
    for k in range(1, _MOST_COPIES + 1):
        term = -term * shared * (copies - k + 1) / k
        integral += term / math.sqrt(k)
    return shared, opacity / integral
