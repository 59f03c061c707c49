"""Rendering saved splats."""

from pathlib import Path

import torch
from torch import Tensor

from nerfcore.formats.ply import PlyFile, SplatArrays
from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Color, Kernels
from nerfcore.methods.renderer import Renderer
from nerfcore.methods.splat.files import READERS, is_antialiased, splats_from
from nerfcore.store.records import Record

LARGE_BYTES = 2 << 30


class SplatRenderer(Renderer):
    def __init__(self, splats: SplatArrays, kernels: Kernels, antialiased: bool) -> None:
        self._splats, self._kernels = splats_from(splats, kernels.device), kernels
        self._antialiased = antialiased

    def _project(self, camera: Camera) -> Tensor:
        parameters, degree = self._splats.parameters, self._splats.degree
        return self._kernels.project(parameters, camera, degree, None, self._antialiased)

    def _blend(self, projected: Tensor, camera: Camera, background: Color) -> Tensor:
        return self._kernels.rasterize(
            projected, camera.width, range(camera.height), background
        ).image

    def color(self, camera: Camera, background: Color) -> Tensor:
        return self._blend(self._project(camera), camera, background)

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        projected = self._project(camera)
        projected[:, layout.COLOR.start], projected[:, layout.COLOR.start + 1] = (
            projected[:, layout.DEPTH],
            1,
        )
        depth, opacity, _ = self._blend(projected, camera, (0, 0, 0)).unbind(2)
        return depth / opacity.clamp(min=1e-10), opacity


class LargeSplatRenderer(SplatRenderer):
    """For a model too large to load: only the projections of the splats in view are kept."""

    def __init__(self, file: PlyFile, parts: int, kernels: Kernels) -> None:
        self._file, self._size, self._kernels = file, max(1, -(-file.count // parts)), kernels
        self._antialiased = is_antialiased(file.path)

    def _project(self, camera: Camera) -> Tensor:
        visible = []
        for first in range(0, max(self._file.count, 1), self._size):
            chunk = self._file.read(slice(first, first + self._size))
            projected = SplatRenderer(chunk, self._kernels, self._antialiased)._project(camera)
            visible.append(projected[projected[:, layout.OPACITY] > 0])
        return torch.cat(visible)


def open_splats(model: Path, kernels: Kernels, training: Record) -> SplatRenderer:
    # What needed many ranks or segments to train may not fit on one device.
    sharded = training.get("settings", {}).get("strategy") == "grendel"
    parts = training["world_size"] if sharded else len(training.get("segments", [model]))
    if parts > 1 and model.stat().st_size > LARGE_BYTES:
        return LargeSplatRenderer(PlyFile(model), parts, kernels)
    return SplatRenderer(READERS[model.suffix.lower()](model), kernels, is_antialiased(model))
