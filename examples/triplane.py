"""A tri-plane field, after K-Planes (Fridovich-Keil et al., 2023).

A point's features are the product of those that it has in three planes, at several resolutions.
"""

from typing import ClassVar

import pydantic
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from nerfcore.methods import Field, FieldMethod, register

AXES = [[0, 1], [0, 2], [1, 2]]
WIDTH, GEOMETRY = 64, 16


class TriPlane(Field):
    def __init__(self, resolutions: tuple[int, ...], channels: int) -> None:
        super().__init__()
        self.planes = nn.ParameterList(
            torch.empty(3, channels, side, side).uniform_(0.1, 0.5) for side in resolutions
        )
        self.geometry = nn.Sequential(
            nn.Linear(channels * len(resolutions), WIDTH), nn.ReLU(), nn.Linear(WIDTH, GEOMETRY)
        )
        self.color = nn.Sequential(
            nn.Linear(GEOMETRY + 3, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 3), nn.Sigmoid()
        )

    def features(self, points: Tensor) -> Tensor:
        """From (3, N) in the unit cube to (N, GEOMETRY). The first is the log of the density."""
        places = torch.stack([points[pair].T for pair in AXES])[:, None] * 2 - 1
        scales = []
        for planes in self.planes:
            xy, xz, yz = grid_sample(planes, places, align_corners=True)[:, :, 0]
            scales.append(xy * xz * yz)
        return self.geometry(torch.cat(scales).T)

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        return activated(self.features(points))

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(points)
        colors = self.color(torch.cat([features, views.T], 1))
        return colors.T.float(), activated(features)

    def rate_factor(self, name: str) -> float:
        return 3 if name.startswith("planes") else 0.5


def activated(features: Tensor) -> Tensor:
    return (features[:, 0].float() - 1).clamp(max=15).exp()


@register("triplane")
class TriPlaneMethod(FieldMethod):
    presets: ClassVar = {"quick": {"plane_resolutions": (64, 256), "plane_channels": 8}}

    plane_resolutions: tuple[pydantic.PositiveInt, ...] = (64, 128, 256, 512)
    plane_channels: int = pydantic.Field(16, ge=1)

    def make_field(self) -> Field:
        return TriPlane(self.plane_resolutions, self.plane_channels)
