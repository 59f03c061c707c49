"""D-NeRF (Pumarola et al., 2021): each moment's points are moved into one canonical field."""

import torch
from torch import Tensor

from nerfcore.methods.field.base import Field, Group
from nerfcore.methods.field.layers import SmallMlp, frequencies

_OCTAVES, _WIDTH, _DEPTH = 4, 64, 4
_SPAN = 3.0


class DynamicField(Field):
    def __init__(self, canonical: Field, deformation_rate: float) -> None:
        """`deformation_rate` is a multiple of the run's learning rate."""
        super().__init__()
        self.canonical, self._rate = canonical, deformation_rate
        inputs = 4 * (1 + 2 * _OCTAVES) + 1  # the last is a constant, in place of biases
        self.deformation = SmallMlp([inputs, *[_WIDTH] * _DEPTH, 3], output_gain=1e-3)

    def _moved(self, points: Tensor, times: Tensor) -> Tensor:
        events = torch.cat([points - 0.5, times[None] - 0.5]) * _SPAN
        inputs = torch.cat([frequencies(events, _OCTAVES), torch.ones_like(times)[None]])
        shift: Tensor = self.deformation(inputs)
        return points + shift * ((times > 0) / _SPAN)  # time zero is the canonical moment

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        return self.canonical.density(self._moved(points, times), times)

    def encode_directions(self, directions: Tensor) -> Tensor:
        return self.canonical.encode_directions(directions)

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        return self.canonical.forward(self._moved(points, times), times, views)

    def coarsen(self, halvings: int) -> bool:
        return self.canonical.coarsen(halvings)

    def groups(self) -> list[Group]:
        return [*self.canonical.groups(), Group([self.deformation.weights], (self._rate,) * 16)]
