"""What a `TorchMethod` trains, and what it is told of the scene."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nerfcore.errors import InputError
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Color
from nerfcore.methods.photo import Photo


@dataclass(frozen=True, eq=False)
class TrainingScene:
    """In the frame of the scene's `sparse/`."""

    points: Tensor  # (N, 3): the scene's own, or random ones if it has none
    colors: Tensor  # (N, 3) from 0 to 1
    spacing: Tensor  # (N,): the RMS distance from each point to its three nearest neighbours
    cameras: dict[str, Camera]  # of the training photos, by name
    extent: float  # the scene's size, by which 3DGS scales the rate of positions


class TorchModel(nn.Module):
    """Public: subclass it, and define `render`.

    All that it learns must be a parameter or a buffer, made in `__init__`. Their sizes may change.
    """

    def initialize(self, scene: TrainingScene) -> None:
        """Called on the CPU before training, also when that resumes. Not called to render."""

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())

    def render(self, camera: Camera, background: Color) -> Tensor:
        """(height, width, 3) sRGB from 0 to 1."""
        raise NotImplementedError

    def render_depth(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """(height, width) each: the depth along the camera's axis, and the opacity. Optional."""
        raise InputError(type(self).__name__, "renders no depth", "Define its `render_depth`")

    def loss(self, photo: Photo) -> Tensor:
        return photo.l1_ssim(self.render(photo.camera, photo.background))

    def after_update(self, step: int, optimizer: torch.optim.Optimizer) -> None:
        """For schedules and densification, without gradients. `step` views have been trained on."""


def assign(model: TorchModel, tensors: dict[str, Tensor], where: str) -> None:
    """Like `load_state_dict`, but the shapes are those that were saved."""
    own = model.state_dict(keep_vars=True)
    if differing := own.keys() ^ tensors.keys():
        raise InputError(
            where,
            f"does not fit {type(model).__name__}: only one of them has `{min(differing)}`",
            "Use the keys and the code that trained it, and make every parameter in `__init__`",
        )
    for name, tensor in own.items():
        tensor.data, tensor.grad = tensors[name].to(tensor.device, copy=True), None


def saved_state(model: TorchModel) -> dict[str, Tensor]:
    """Its `state_dict`, with copies of tied weights, which safetensors would refuse."""
    state, seen = {}, set()
    for name, tensor in model.state_dict().items():
        state[name] = tensor.clone() if tensor.data_ptr() in seen else tensor
        seen.add(tensor.data_ptr())
    return state
