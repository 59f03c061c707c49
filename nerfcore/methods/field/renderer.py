"""Rendering a saved field, whole or fused from segments."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from nerfcore.formats.field_file import is_fused, open_field
from nerfcore.geometry.camera import Camera, strips
from nerfcore.geometry.rays import RayCaster
from nerfcore.kernels.interface import Color, Kernels
from nerfcore.methods.field.files import field_from
from nerfcore.methods.field.fused import FusedField
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.renderer import Renderer
from nerfcore.store.records import Record


class _RayRenderer(Renderer):
    def held_out_strips(self, name: str, camera: Camera, background: Color) -> Iterator[Tensor]:
        for rows in strips(camera.height, camera.width):
            own = replace(camera, height=rows.stop - rows.start, cy=camera.cy - rows.start)
            yield self.color(own, background)


class FieldRenderer(_RayRenderer):
    def __init__(self, field: FieldModel) -> None:
        self._field = field

    def color(self, camera: Camera, background: Color) -> Tensor:
        return self._field.render(camera, background)

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        field = self._field
        rays = RayCaster([camera], field.space).whole_view(0).to(field.grid.thickness.device)
        _, opacity, distance = field.render_rays(rays)
        return _as_depth(camera, distance * field.space.radius, opacity)


class FusedRenderer(_RayRenderer):
    def __init__(self, field: FusedField) -> None:
        self._field = field

    def color(self, camera: Camera, background: Color) -> Tensor:
        return self._field.render(camera, background)

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        return _as_depth(camera, *self._field.distances(camera))

    def fusion_cost(self) -> Record:
        phases, tallies = self._field.clock.phases, self._field.tallies
        return {
            "fusion_seconds": phases["compositing"] + phases.get("loading", 0.0),
            "phases": phases,
            "segments_per_view": tallies["segments"] / tallies["views"],
            "segments_per_ray": tallies["rays"] / tallies["pixels"],
            "loads": tallies["loads"],
        }


def _as_depth(camera: Camera, distance: Tensor, opacity: Tensor) -> tuple[Tensor, Tensor]:
    lengths = distance.new_tensor((camera.pixel_rays() ** 2).sum(axis=2) ** 0.5)
    return distance.view_as(lengths) / lengths, opacity.view_as(lengths)


def open_field_renderer(model: Path, kernels: Kernels) -> Renderer:
    file = open_field(model)
    if is_fused(file):
        return FusedRenderer(FusedField(file, kernels.device))
    return FieldRenderer(field_from(file.read(), file.record, model).to(kernels.device))
