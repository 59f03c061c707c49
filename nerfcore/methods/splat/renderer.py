"""Rendering saved splats."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from nerfcore.formats.splat_arrays import SplatArrays
from nerfcore.formats.splat_formats import open_splat_file
from nerfcore.formats.splat_source import SplatSource
from nerfcore.geometry.camera import Camera, strips
from nerfcore.kernels import layout
from nerfcore.kernels.capacity import capacity
from nerfcore.kernels.interface import Color, Kernels
from nerfcore.methods.renderer import Renderer
from nerfcore.methods.splat.blocks import SplatBlocks
from nerfcore.methods.splat.files import splats_from
from nerfcore.store.records import Record

LARGE_BYTES = 128 << 20  # of parameters
_CPU_CACHE_BYTES = 192 << 20
_GPU_CACHE_SHARE = 0.25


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

    def held_out_strips(self, name: str, camera: Camera, background: Color) -> Iterator[Tensor]:
        projected = self._project(camera)
        for rows in strips(camera.height, camera.width):
            own = range(rows.start, rows.stop)
            yield self._kernels.rasterize(projected, camera.width, own, background).image

    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        projected = self._project(camera)
        projected[:, layout.COLOR.start], projected[:, layout.COLOR.start + 1] = (
            projected[:, layout.DEPTH],
            1,
        )
        depth, opacity, _ = self._blend(projected, camera, (0, 0, 0)).unbind(2)
        return depth / opacity.clamp(min=1e-10), opacity


class LargeSplatRenderer(SplatRenderer):
    """For a model that is not loaded: a view reads only the blocks that can touch it."""

    def __init__(self, source: SplatSource, kernels: Kernels) -> None:
        on_gpu = kernels.device.type == "cuda"
        cache = int(_GPU_CACHE_SHARE * capacity(kernels.device)) if on_gpu else _CPU_CACHE_BYTES
        self._blocks, self._kernels = SplatBlocks(source, kernels, cache), kernels

    def _project(self, camera: Camera) -> Tensor:
        return self._blocks.project(camera)


def open_splats(model: Path, kernels: Kernels, training: Record) -> SplatRenderer:
    source, settings = open_splat_file(model), training.get("settings", {})
    size = 4 * source.count * layout.padded_columns(round(source.coefficients**0.5) - 1)
    # What one device has trained fits on it several times over, and renders fastest when loaded.
    was_whole = (
        settings.get("strategy") in ("single", "ddp") and settings.get("model") != "external"
    )
    if size > LARGE_BYTES and not was_whole:
        return LargeSplatRenderer(source, kernels)
    return SplatRenderer(source.read(), kernels, source.antialiased)
