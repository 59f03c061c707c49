"""Growth to a budget: the splats behind the most error are split along their longest axis."""

import math

import torch
from torch import Tensor

from nerfcore.kernels import layout
from nerfcore.kernels.torch_maths import rotation_matrices
from nerfcore.methods.splat.densify.tallying import TallyingDensifier

# The halves of a split, as in Improved-GS: together they look much as it did.
_OFFSET = 1.35  # standard deviations along the longest axis, to each side
_ALONG, _ACROSS, _OPACITY = 0.55, 0.893, 0.6  # shares of its scales, and of its opacity


class ErrorDensifier(TallyingDensifier):
    @property
    def wants_absgrad(self) -> bool:
        return True

    def _densify(self, steps: range) -> None:
        alive = self._useful()
        # The sum over views, and not the mean: a splat that more photos see removes more error.
        errors = (alive & self.may_grow()) * self._tally.gradient
        living = self.total_of(int(alive.sum()))
        room = max(0, self.memory.cap - living) // (1 + self._window.left_after(steps))
        chosen = errors.nonzero()[:, 0]
        room = self.among_largest(errors[chosen], min(room, living // 2))
        chosen = chosen[errors[chosen].argsort(descending=True, stable=True)[:room]]

        # Halves take their parent's place, so that neighbours in space stay so in memory.
        copies = alive.long().index_fill_(0, chosen, 2)
        sources = torch.repeat_interleave(copies)
        firsts = (copies.cumsum(0) - 2)[chosen.sort().values]
        self.memory.make_room(len(sources), len(firsts))
        self.optimizer.take(sources)
        self._split(firsts)

    def _split(self, firsts: Tensor) -> None:
        """Each of these splats has a copy just after it."""
        parameters, halves = self.optimizer.splats.parameters, torch.cat([firsts, firsts + 1])
        shapes = parameters[firsts, : layout.HARMONICS]
        log_scales, each = shapes[:, layout.LOG_SCALE], torch.arange(len(firsts)).to(firsts)
        longest, axis = log_scales.max(1)
        direction = rotation_matrices(shapes[:, layout.ROTATION])[each, :, axis]
        offsets = direction * (_OFFSET * longest.exp())[:, None]
        log_scales += math.log(_ACROSS)
        log_scales[each, axis] = longest + math.log(_ALONG)
        opacities = _OPACITY * shapes[:, layout.OPACITY_LOGIT].sigmoid()
        shapes[:, layout.OPACITY_LOGIT] = opacities.logit()
        shapes = shapes.repeat(2, 1)
        shapes[:, layout.MEAN] += torch.cat([offsets, -offsets])
        parameters[halves, : layout.HARMONICS] = shapes
        self.optimizer.forget(halves)
