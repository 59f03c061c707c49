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
    """Public: subclass it, and define `density` and `forward`."""

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        """(N,), as `forward` gives it. It places the samples, so it is called more often."""
        raise NotImplementedError

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """Colours (3, N) and densities (N,). `views` are the points' encoded directions."""
        raise NotImplementedError

    def encode_directions(self, directions: Tensor) -> Tensor:
        """From (3, R) to (any, R). This is done once for a ray, and not for each of its samples."""
        return directions

    def rate_factor(self, name: str) -> float:
        """The learning rate of the parameter of this name, as a multiple of the run's `lr`."""
        return 1.0

    def coarsen(self, halvings: int) -> bool:
        """Work at the full resolution halved so often. Returns whether parameters were replaced."""
        return False

    def groups(self) -> list[Group]:
        alike: dict[float, list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                alike.setdefault(self.rate_factor(name), []).append(parameter)
        return [Group(parameters, (factor,) * 16) for factor, parameters in alike.items()]


def density_from(log_density: Tensor) -> Tensor:
    """exp, held at a limit through which the gradient still passes."""
    log_density = log_density.float()
    return torch.exp(log_density - (log_density.detach() - _LARGEST_LOG_DENSITY).relu())
