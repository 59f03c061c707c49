"""What every field is.

Points are (3, N), in the unit cube. Times are (N,), from 0 to 1. Densities are for distances in
the units of geometry/space.py.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

_LARGEST_LOG_DENSITY = 15.0


@dataclass(frozen=True)
class Group:
    """Parameters that Adam treats alike."""

    parameters: list[nn.Parameter]
    # Times the run's rate, for each column of the parameters laid out in rows of this length.
    rates: tuple[float, ...] = (1.0,) * 16
    sparse: bool = False


class Field(nn.Module):
    def density(self, points: Tensor, times: Tensor) -> Tensor:
        raise NotImplementedError

    def encode_directions(self, directions: Tensor) -> Tensor:
        """From (3, R) to (any, R). This is done once for a ray, and not for each of its samples."""
        raise NotImplementedError

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """Colours (3, N) and densities (N,). `views` are the points' encoded directions."""
        raise NotImplementedError

    def coarsen(self, halvings: int) -> bool:
        """Work at the full resolution halved so often. Returns whether parameters were replaced."""
        raise NotImplementedError

    def groups(self) -> list[Group]:
        return [Group(list(self.parameters()))]


def density_from(log_density: Tensor) -> Tensor:
    """exp, held at a limit through which the gradient still passes."""
    log_density = log_density.float()
    return torch.exp(log_density - (log_density.detach() - _LARGEST_LOG_DENSITY).relu())
