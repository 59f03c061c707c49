"""A plugin's field, behind the care that ours do not need."""

from torch import Tensor

from nerfcore.methods.field.base import Field, Group
from nerfcore.methods.hooks import checked


class PluginField(Field):
    """Checks the shapes that it returns, and places samples without dropout or batch statistics."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.own = field

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        self.own.eval()
        try:
            return checked(self.own.density(points, times), "density", (len(times),))
        finally:
            self.own.train(self.training)

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        self.own.train(self.training and len(times) > 1)  # BatchNorm refuses a lone sample
        colors, densities = self.own(points, times, views)
        count = len(times)
        return checked(colors, "forward", (3, count)), checked(densities, "forward", (count,))

    def encode_directions(self, directions: Tensor) -> Tensor:
        return self.own.encode_directions(directions)

    def coarsen(self, halvings: int) -> bool:
        return self.own.coarsen(halvings)

    def groups(self) -> list[Group]:
        return self.own.groups()
