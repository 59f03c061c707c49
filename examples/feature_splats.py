"""Splats that carry features, which a small network decodes into colour after blending."""

import pydantic
import torch
from torch import Tensor, nn

from nerfcore import Camera
from nerfcore.methods import TorchMethod, TorchModel, TrainingScene, register
from nerfcore.splatting import rasterize

Color = tuple[float, float, float]
RATES = {"means": 4e-4, "quats": 5e-3, "log_scales": 0.02, "logits": 0.05, "features": 0.01}


class FeatureSplats(TorchModel):
    def __init__(self, channels: int, most_splats: int, steps: int) -> None:
        super().__init__()
        self.channels, self.most_splats, self.steps = channels, most_splats, steps
        self.splats = nn.ParameterDict({name: torch.empty(0) for name in RATES})
        self.decoder = nn.Sequential(nn.Linear(channels, 16), nn.ReLU(), nn.Linear(16, 3))
        nn.init.zeros_(self.decoder[-1].weight)  # it starts by adding nothing to the RGB channels
        nn.init.zeros_(self.decoder[-1].bias)

    def initialize(self, scene: TrainingScene) -> None:
        chosen = torch.randperm(len(scene.points))[: self.most_splats]
        count, self.extent = len(chosen), scene.extent
        start = {
            "means": scene.points[chosen],
            "quats": torch.randn(count, 4),
            "log_scales": scene.spacing[chosen].log()[:, None].repeat(1, 3),
            "logits": torch.full((count,), -2.0),
            "features": torch.cat([scene.colors[chosen], torch.rand(count, self.channels - 3)], 1),
        }
        for name, values in start.items():
            self.splats[name].data = values

    def make_optimizer(self) -> torch.optim.Optimizer:
        groups = [{"params": [self.splats[name]], "lr": rate} for name, rate in RATES.items()]
        groups[0]["lr"] *= self.extent
        groups.append({"params": self.decoder.parameters(), "lr": 1e-3})
        return torch.optim.Adam(groups, eps=1e-15)

    def after_update(self, step: int, optimizer: torch.optim.Optimizer) -> None:
        optimizer.param_groups[0]["lr"] = RATES["means"] * self.extent * 0.02 ** (step / self.steps)

    def blend(self, camera: Camera):
        own = self.splats
        shapes = own["means"], own["quats"], own["log_scales"].exp(), own["logits"].sigmoid()
        return rasterize(*shapes, own["features"], camera)

    def render(self, camera: Camera, background: Color) -> Tensor:
        blended = self.blend(camera)
        features, alpha = blended.color, blended.alpha[..., None]
        behind = (1 - alpha) * features.new_tensor(background)
        return features[..., :3] + alpha * self.decoder(features) + behind

    def render_depth(self, camera: Camera) -> tuple[Tensor, Tensor]:
        blended = self.blend(camera)
        return blended.depth, blended.alpha


@register("feature_splats")
class FeatureSplatsMethod(TorchMethod):
    channels: int = pydantic.Field(8, ge=3)
    most_splats: int = pydantic.Field(200_000, ge=1)

    def make_model(self) -> TorchModel:
        return FeatureSplats(self.channels, self.most_splats, self.steps)
