"""Adam for fields, on the fused kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nerfcore.kernels.interface import AdamStep, Kernels
from nerfcore.methods.field.base import Group


class _FlatGroup:
    """Moves a group's parameters and gradients into one table each, of which they become views."""

    def __init__(self, group: Group) -> None:
        self.group = group
        width, size = len(group.rates), sum(part.numel() for part in group.parameters)
        self.values, self.gradient, self.first, self.second = (
            group.parameters[0].new_zeros(-(-size // width), width) for _ in range(4)
        )
        start = 0
        for parameter in group.parameters:
            place = slice(start, start := start + parameter.numel())
            parameter.data = self.values.view(-1)[place].view_as(parameter).copy_(parameter.data)
            parameter.grad = self.gradient.view(-1)[place].view_as(parameter)


class FieldOptimizer:
    def __init__(self, groups: Sequence[Group], kernels: Kernels) -> None:
        self._groups, self._kernels = [_FlatGroup(group) for group in groups], kernels
        self._count = 0

    @property
    def gradients(self) -> list[Tensor]:
        return [flat.gradient for flat in self._groups]

    def update(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        self._count += 1
        for flat in self._groups:
            rates = [rate * factor for factor in flat.group.rates]
            step = AdamStep(self._count, rates, beta2=0.99, sparse=flat.group.sparse)
            self._kernels.adam(flat.values, flat.gradient, flat.first, flat.second, step)

    def state(self) -> dict[str, Tensor]:
        state = {"adam.count": torch.tensor(self._count)}
        for number, flat in enumerate(self._groups):
            state |= {f"adam.{number}.first": flat.first, f"adam.{number}.second": flat.second}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self._count = int(state["adam.count"])
