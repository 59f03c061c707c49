"""Rendering a saved `TorchModel`."""

from pathlib import Path

import torch
from torch import Tensor

from nerfcore.formats.field_file import open_field
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Color
from nerfcore.methods.autograd.method import TorchMethod
from nerfcore.methods.autograd.model import TorchModel, assign
from nerfcore.methods.hooks import seeded
from nerfcore.methods.renderer import Renderer


class TorchRenderer(Renderer):
    def __init__(self, kind: type[TorchMethod], path: Path, device: torch.device) -> None:
        file = open_field(path)
        run = kind.parse(file.record["settings"], str(path))
        with seeded(device, run.seed, 0, 0):
            model = run.make_model()
        assign(model, file.read(), str(path))
        self._model = model.to(device).eval()

    @property
    def has_depth(self) -> bool:
        return type(self._model).render_depth is not TorchModel.render_depth

    def color(self, camera: Camera, background: Color) -> Tensor:
        with torch.no_grad():
            return self._model.render(camera, background)

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            return self._model.render_depth(camera)
