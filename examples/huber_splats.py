"""Splats with a Huber loss, and a densifier that splits those with the largest gradients."""

from pydantic import Field
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from nerfcore.methods import Densification, Photo, SplatMethod, register


@register("huber_splats")
class HuberSplats(SplatMethod):
    huber_delta: float = Field(0.05, gt=0)
    huber_weight: float = Field(0.5, ge=0, le=1)
    least_opacity: float = Field(0.01, ge=0, lt=1)

    def loss(self, render: Tensor, photo: Photo) -> Tensor:
        huber = smooth_l1_loss(render, photo.color, beta=self.huber_delta)
        return self.huber_weight * huber + (1 - self.huber_weight) * photo.l1_ssim(render)

    def grow_and_prune(self, densification: Densification) -> None:
        splats = densification.splats
        faint = splats.opacity_logits.sigmoid() < self.least_opacity
        densification.prune(faint)
        # The room is shared evenly among this round and those to come.
        count = min(densification.room // (1 + densification.rounds_left), len(splats) // 2)
        densification.split((densification.gradient * ~faint).topk(count).indices)
