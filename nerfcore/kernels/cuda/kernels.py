"""The CUDA back end's operations. A kernel cannot see its arrays' ends, so shapes are checked."""

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.cuda.accumulation import Accumulation, Tuner, candidates
from nerfcore.kernels.cuda.blend import Binned, Blended, blend, blend_backward
from nerfcore.kernels.cuda.fields import CudaFieldKernels, require
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.tiles import TILE, bin_splats
from nerfcore.kernels.interface import AdamStep, Color, Raster, Target, packed_camera
from nerfcore.kernels.timing import Timeline

_MOST_RATES = 64
_PASSES_BETWEEN_LOOKS = 100
_ROOM_FOR_BUCKETS = 0.6  # of the memory. Past that, it is better spent on splats


class CudaKernels(CudaFieldKernels):
    def __init__(
        self, launch: Launcher, accumulation: str = "auto", threshold: int | None = None
    ) -> None:
        super().__init__(launch, accumulation, threshold)
        self.name, self.device = launch.name, launch.device
        self.description = launch.description
        choices = candidates(accumulation, threshold)
        self._blend_tuner = Tuner("the blend", choices, Timeline(launch.device))

    def memory_pressure(self) -> float:
        return self.launch.memory_pressure()

    def accumulation(self) -> str | None:
        used = [tuner for tuner in (self._blend_tuner, self._hash_tuner) if tuner.passes]
        return str(used[0].choice) if used else None

    def project(
        self, splats: Tensor, camera: Camera, degree: int, rows: Tensor | None = None
    ) -> Tensor:
        table = _chosen(splats, rows, degree)
        screen = splats.new_empty(table[2], layout.SCREEN_COLUMNS)
        self.launch("project", len(screen), *table, degree, packed_camera(camera), screen)
        return screen

    def project_backward(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_screen: Tensor,
        d_splats: Tensor,
        rows: Tensor | None = None,
    ) -> None:
        table = _chosen(splats, rows, degree)
        require(d_screen, table[2], layout.SCREEN_COLUMNS)
        require(d_splats, *splats.shape)
        view = *table, degree, packed_camera(camera)
        self.launch("project_backward", len(d_screen), *view, d_screen, d_splats)

    def rasterize(self, screen: Tensor, width: int, rows: range, background: Color) -> Raster:
        require(screen, len(screen), layout.SCREEN_COLUMNS)
        binned = Binned(screen, bin_splats(self.launch, screen, width, rows), background)
        blended = blend(self.launch, binned, self._blend_tuner.choice)
        return Raster(blended.image, screen, blended)

    def rasterize_backward(
        self, raster: Raster, d_image: Tensor, absolute_pull: bool = True
    ) -> Tensor:
        require(d_image, *raster.image.shape)
        blended: Blended = raster.saved

        def trial(way: Accumulation) -> Tensor:
            """With the forward pass, to which buckets add work."""
            return blend_backward(self.launch, blend(self.launch, blended.binned, way), d_image)

        tuner = self._blend_tuner
        tight = (
            tuner.passes % _PASSES_BETWEEN_LOOKS == 0 and self.memory_pressure() > _ROOM_FOR_BUCKETS
        )
        freed = tight and tuner.rule_out("bucketed")
        if tuner.before_pass(len(raster.screen) * d_image.numel(), trial) or freed:
            self.launch.forget_peak()  # or buckets that are gone would hold densification back
        return blend_backward(self.launch, blended, d_image)

    def photometric_loss(
        self, image: Tensor, target: Target, rows: range, l1_weight: float, ssim_weight: float
    ) -> tuple[Tensor, Tensor]:
        height, width, channels = target.pixels.shape
        require(image, height, width, 3)
        require(target.pixels, height, width, 4 if channels == 4 else 3)
        require(target.valid, height, width)
        frame = width, height, channels, rows.start, rows.stop
        given = image, target.pixels, target.valid, frame, target.background, l1_weight, ssim_weight
        threads, down = -(-width // TILE) * TILE**2, -(-height // TILE)
        maps, losses = image.new_empty(9, height, width), image.new_empty(down * threads // WARP)
        d_image = torch.empty_like(image)
        self.launch("photometric_loss", threads, *given, maps, losses, rows=down)
        self.launch("photometric_loss_backward", threads, *given, maps, d_image, rows=down)
        return losses.sum(), d_image

    def adam(
        self,
        values: Tensor,
        gradient: Tensor,
        first: Tensor,
        second: Tensor,
        step: AdamStep,
        rows: Tensor | None = None,
    ) -> None:
        (count, columns), active = values.shape, len(step.rates)
        for table in (gradient, first, second):
            require(table, count, columns)
        if columns % 16 or active % 16 or active > min(columns, _MOST_RATES):
            raise ValueError(f"{active} rates do not fit a table of {columns} columns")
        rates = [*step.rates, *[0.0] * (_MOST_RATES - active)]
        count = count if rows is None else len(rows)
        tables = values, gradient, first, second, rows, count, columns // 4, active // 4
        self.launch("adam", count * active // 4, *tables, rates, step.constants, step.sparse)

    def shrink_backward(
        self, splats: Tensor, opacity_weight: float, scale_weight: float, d_splats: Tensor
    ) -> None:
        require(d_splats, *splats.shape)
        weights = opacity_weight, scale_weight
        self.launch("shrink_backward", len(splats), *_table(splats), *weights, d_splats)

    def perturb(self, splats: Tensor, strength: float, key: int) -> None:
        self.launch("perturb", len(splats), *_table(splats), strength, key)


def _chosen(
    splats: Tensor, rows: Tensor | None, degree: int
) -> tuple[Tensor, Tensor | None, int, int]:
    _, count, stride = _table(splats, degree)
    return splats, rows, count if rows is None else len(rows), stride


def _table(splats: Tensor, degree: int = 0) -> tuple[Tensor, int, int]:
    """With its rows, and their length in float4s."""
    rows, columns = splats.shape
    if not 0 <= degree <= 3 or columns % 16 or columns < layout.padded_columns(degree):
        raise ValueError(f"the splats have too few columns for the degree {degree}")
    return splats, rows, columns // 4
