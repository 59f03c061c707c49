"""Drawing a saved model of any kind."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from nerfcore.formats.field_file import is_fused, open_field
from nerfcore.formats.ply import PlyFile, SplatArrays, is_antialiased
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.rays import RayCaster
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Color, Kernels
from nerfcore.methods.field.fused import FusedField
from nerfcore.methods.field.model import FieldModel
from nerfcore.models import field_from, splats_from
from nerfcore.store.records import Record

LARGE_BYTES = 2 << 30


class Drawing(ABC):
    @abstractmethod
    def color(self, camera: Camera, background: Color) -> Tensor:
        """(height, width, 3)"""

    @abstractmethod
    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """(height, width) each: the mean depth along the camera's axis, and the opacity."""


class SplatDrawing(Drawing):
    def __init__(self, splats: SplatArrays, kernels: Kernels, antialiased: bool) -> None:
        self._splats, self._kernels = splats_from(splats, kernels.device), kernels
        self._antialiased = antialiased

    def _screen(self, camera: Camera) -> Tensor:
        camera = replace(camera, antialiased=self._antialiased)
        return self._kernels.project(self._splats.parameters, camera, self._splats.degree)

    def _blend(self, screen: Tensor, camera: Camera, background: Color) -> Tensor:
        return self._kernels.rasterize(screen, camera.width, range(camera.height), background).image

    def color(self, camera: Camera, background: Color) -> Tensor:
        return self._blend(self._screen(camera), camera, background)

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        screen = self._screen(camera)
        screen[:, layout.COLOR.start], screen[:, layout.COLOR.start + 1] = (
            screen[:, layout.DEPTH],
            1,
        )
        depth, opacity, _ = self._blend(screen, camera, (0, 0, 0)).unbind(2)
        return depth / opacity.clamp(min=1e-10), opacity


class LargeSplatDrawing(SplatDrawing):
    """For a model too large to load: only the projections of the splats in view are kept."""

    def __init__(self, file: PlyFile, parts: int, kernels: Kernels) -> None:
        self._file, self._size, self._kernels = file, max(1, -(-file.count // parts)), kernels
        self._antialiased = is_antialiased(file.path)

    def _screen(self, camera: Camera) -> Tensor:
        screens = []
        for first in range(0, max(self._file.count, 1), self._size):
            rows = self._file.read(slice(first, first + self._size))
            screen = SplatDrawing(rows, self._kernels, self._antialiased)._screen(camera)
            screens.append(screen[screen[:, layout.OPACITY] > 0])
        return torch.cat(screens)


class FieldDrawing(Drawing):
    def __init__(self, field: FieldModel | FusedField) -> None:
        self.field = field

    def color(self, camera: Camera, background: Color) -> Tensor:
        return self.field.render(camera, background)

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        if isinstance(field := self.field, FusedField):
            distance, opacity = field.distances(camera)
        else:
            rays = RayCaster([camera], field.space).whole_view(0).to(field.grid.thickness.device)
            _, opacity, distance = field.render_rays(rays)
            distance = distance * field.space.radius
        lengths = distance.new_tensor((camera.pixel_rays() ** 2).sum(axis=2) ** 0.5)
        return distance.view_as(lengths) / lengths, opacity.view_as(lengths)


def open_drawing(model: Path, kernels: Kernels, training: Record) -> Drawing:
    """Of a file that training wrote."""
    if model.suffix != ".ply":
        file = open_field(model)
        if is_fused(file):
            return FieldDrawing(FusedField(file, kernels.device))
        return FieldDrawing(field_from(file.read(), file.record, model).to(kernels.device))
    # What needed many ranks or segments to train may not fit on one device.
    sharded = training.get("settings", {}).get("strategy") == "grendel"
    parts = training["world_size"] if sharded else len(training.get("segments", [model]))
    if parts > 1 and model.stat().st_size > LARGE_BYTES:
        return LargeSplatDrawing(PlyFile(model), parts, kernels)
    return SplatDrawing(PlyFile(model).read(slice(None)), kernels, is_antialiased(model))
