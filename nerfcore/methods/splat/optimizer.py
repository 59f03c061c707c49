"""Splats with their Adam state: the one place where splats are added or removed."""

from functools import cached_property

import torch
from torch import Tensor

from nerfcore.kernels import layout
from nerfcore.kernels.interface import AdamStep, Kernels
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.schedule import active_degree, position_rate, rate_share
from nerfcore.methods.splat.settings import SplatRun

# A splat with such second moments takes steps too small for a float. Being Adam's state, the mark
# follows the splat through densification, shards and checkpoints.
_FROZEN, _STILL_FROZEN = 1e26, 1e20


class SplatOptimizer:
    def __init__(self, splats: Splats, run: SplatRun, extent: float, kernels: Kernels) -> None:
        self._run, self._extent, self._kernels = run, extent, kernels
        parameters = splats.parameters
        columns = layout.padded_columns(0) if self._shared(run.sh_degree) else parameters.shape[1]
        self._hold(parameters, *(parameters.new_zeros(len(parameters), columns) for _ in range(2)))

    def _shared(self, degree: int) -> int:
        higher = layout.columns(degree) - layout.columns(0)
        # Before the harmonics come in, their columns only have to be told from the others.
        return max(higher, 1) if self._run.shared_sh_moment and self._run.sh_degree else 0

    def _hold(self, parameters: Tensor, first: Tensor, second: Tensor) -> None:
        self.splats = Splats(parameters, self._run.sh_degree)
        self.first, self.second = first, second
        self.free_gradient()

    def free_gradient(self) -> None:
        """Between two updates it is all zeros, and can be made again."""
        vars(self).pop("gradient", None)

    def clear(self) -> None:
        """Free all splats, to make room for those of `restore`."""
        self._hold(*(table.new_empty(0, table.shape[1]) for table in self.state().values()))

    @cached_property
    def gradient(self) -> Tensor:
        """Made on first use, when the parameters from before a densification have been freed."""
        return torch.zeros_like(self.splats.parameters)

    def update(self, steps: range, indices: Tensor | None = None) -> None:
        """Apply the gradient, the mean over these steps' views, and clear it."""
        parameters, step = self.splats.parameters, self.adam_step(steps)
        self._kernels.adam(parameters, self.gradient, self.first, self.second, step, indices)

    def adam_step(self, steps: range) -> AdamStep:
        run, batch = self._run, self._run.batch_size
        degree = active_degree(run, steps.start)
        share = rate_share(run, steps.start)
        # With `sqrt`, one update on a batch goes about as far as one update on each of its views.
        speed = batch ** {"sqrt": 0.5, "linear": 1, "none": 0}[run.batch_scaling]
        higher = layout.padded_columns(degree) - layout.columns(0)
        rates = [
            *[position_rate(run, steps.start) * self._extent * speed] * 3,
            *[share * run.scale_lr * speed] * 3,
            *[share * run.rotation_lr * speed] * 4,
            share * run.opacity_lr * speed,
            *[share * run.color_lr * speed] * 3,
            *[share * run.sh_lr * speed * bool(degree)] * higher,
        ]
        views = batch if run.batch_scaling == "sqrt" else 1
        return AdamStep(
            count=steps.start // batch + 1,
            rates=rates,
            beta1=run.momentum**views,
            beta2=0.999**views,
            epsilon=1e-15 / views**0.5,
            sparse=run.sparse_adam,
            shared=self._shared(degree),
        )

    def rearrange(self, kept: Tensor, copied: Tensor) -> None:
        """Keep the splats `kept`, followed by copies of the splats `copied` with no Adam history.

        Their first steps are therefore long, which is worth over 1 dB in a short run.
        """
        self.take(torch.cat([kept, copied]))
        self.forget(slice(len(kept), None))

    def take(self, indices: Tensor) -> None:
        """Keep these splats, in this order, with their history."""
        self.free_gradient()  # lowers the peak of memory
        self.first = self.first.index_select(0, indices)
        self.second = self.second.index_select(0, indices)
        self._hold(self.splats.parameters.index_select(0, indices), self.first, self.second)

    def forget(self, indices: Tensor | slice, columns: int | slice = slice(None)) -> None:
        """Clear Adam's history of values that were changed by other means."""
        self.first[indices, columns] = 0
        self.second[indices, columns] = 0

    def freeze(self, chosen: Tensor) -> None:
        """`chosen` is a mask. Moments decay, so it must be repeated within 10,000 steps."""
        self.second.masked_fill_(chosen[:, None], _FROZEN)

    def frozen(self) -> Tensor:
        return self.second[:, 0] > _STILL_FROZEN

    def state(self) -> dict[str, Tensor]:
        return {
            "splats": self.splats.parameters,
            "adam.first": self.first,
            "adam.second": self.second,
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self._hold(state["splats"], state["adam.first"], state["adam.second"])
