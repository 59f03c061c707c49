"""The original NeRF (Mildenhall et al., 2020)."""

import torch
from torch import Tensor, nn

from nerfcore.methods.field.base import Field, density_from
from nerfcore.methods.field.layers import frequencies
from nerfcore.methods.field.settings import MlpKeys

_POINT_OCTAVES, _DIRECTION_OCTAVES = 10, 4
_SPAN = 3.0  # the octaves were chosen for a scene this wide


class MlpField(Field):
    """Its density is an exponential and not a ReLU, which can start out dead everywhere."""

    def __init__(self, keys: MlpKeys) -> None:
        super().__init__()
        width, encoded = keys.mlp_width, 3 + 6 * _POINT_OCTAVES
        self._rejoin = keys.mlp_depth // 2 + 1
        inputs = [width + encoded * (layer == self._rejoin) for layer in range(1, keys.mlp_depth)]
        self.trunk = nn.ModuleList(nn.Linear(size, width) for size in [encoded, *inputs])
        self.log_density = nn.Linear(width, 1)
        self.bottleneck = nn.Linear(width, width)
        self.color = nn.Sequential(
            nn.Linear(width + 3 + 6 * _DIRECTION_OCTAVES, width // 2),
            nn.ReLU(inplace=True),
            nn.Linear(width // 2, 3),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self._octaves = _POINT_OCTAVES

    def _features(self, points: Tensor) -> Tensor:
        hidden = encoded = frequencies((points - 0.5) * _SPAN, _POINT_OCTAVES, self._octaves).T
        for number, layer in enumerate(self.trunk):
            if number == self._rejoin:
                hidden = torch.cat([hidden, encoded.to(hidden.dtype)], 1)
            hidden = layer(hidden).relu_()
        return hidden

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        return density_from(self.log_density(self._features(points))[:, 0] - 1)

    def encode_directions(self, directions: Tensor) -> Tensor:
        return frequencies(directions, _DIRECTION_OCTAVES)

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self._features(points)
        color = self.color(torch.cat([self.bottleneck(features), views.T.to(features.dtype)], 1))
        return color.float().sigmoid().T, density_from(self.log_density(features)[:, 0] - 1)

    def coarsen(self, halvings: int) -> bool:
        self._octaves = max(1, _POINT_OCTAVES - halvings)
        return False
