"""The CUDA back end's operations. A kernel cannot see its arrays' ends, so shapes are checked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda.accumulation import Accumulation, Tuner, candidates
from nerfcore.kernels.cuda.blend import (
    Blended,
    agreement,
    blend,
    blend_backward,
    blend_features,
    blend_features_backward,
    median_planes,
)
from nerfcore.kernels.cuda.fields import CudaFieldKernels
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.shapes import require
from nerfcore.kernels.cuda.tiles import TILE, bin_splats
from nerfcore.kernels.frustum import frustum_planes
from nerfcore.kernels.interface import (
    AdamStep,
    AgreementRule,
    BatchTally,
    Bins,
    Color,
    Gaussians,
    Listing,
    Raster,
    Tally,
    Target,
    packed_camera,
    with_planes,
    without_planes,
)
from nerfcore.kernels.pieces import PieceMasks, tally_arguments
from nerfcore.kernels.timing import Timeline

_MAX_RATES = integer("gpu::kMaxRates")
_MEMORY_CHECK_PERIOD = 100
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

    def save_memory(self) -> bool:
        if freed := self._blend_tuner.rule_out("bucketed"):
            self.launch.forget_peak()  # or buckets that are gone would hold densification back
        return freed

    def tuning_is_due(self) -> bool:
        return self._blend_tuner.is_due

    def allow_tuning(self, now: bool) -> None:
        self._blend_tuner.allow(now)

    def accumulation(self) -> str | None:
        used = [tuner for tuner in (self._blend_tuner, self._hash_tuner) if tuner.passes]
        return str(used[0].choice) if used else None

    def bounding_spheres(
        self, splats: Tensor, spheres: Tensor, indices: Tensor | None = None
    ) -> None:
        selection = _selection(splats, indices, 0)
        require(spheres, 4, splats.shape[0])
        self.launch("bounding_spheres", selection[2], *selection, spheres, splats.shape[0])

    def cull(self, spheres: Tensor, cameras: Sequence[Camera]) -> Tensor:
        count = spheres.shape[1]
        require(spheres, 4, count)
        seen = spheres.new_zeros(count, dtype=torch.uint8)
        for planes in frustum_planes(cameras):
            self.launch("cull", count, spheres, count, planes.ravel().tolist(), seen)
        return seen.nonzero()[:, 0]

    def project(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        indices: Tensor | None = None,
        antialiased: bool = False,
    ) -> Tensor:
        selection = _selection(splats, indices, degree)
        projected = splats.new_empty(selection[2], layout.PROJECTED_COLUMNS)
        self.launch(
            "project",
            projected.shape[0],
            *selection,
            degree,
            packed_camera(camera, antialiased),
            projected,
        )
        return projected

    def project_backward(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        d_splats: Tensor,
        indices: Tensor | None = None,
        antialiased: bool = False,
    ) -> None:
        selection = _selection(splats, indices, degree)
        require(d_projected, selection[2], layout.PROJECTED_COLUMNS)
        require(d_splats, *splats.shape)
        view = *selection, degree, packed_camera(camera, antialiased)
        self.launch("project_backward", d_projected.shape[0], *view, d_projected, d_splats)

    def project_update(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        moments: tuple[Tensor, Tensor],
        step: AdamStep,
        indices: Tensor | None = None,
        spheres: Tensor | None = None,
        antialiased: bool = False,
    ) -> None:
        selection = _selection(splats, indices, degree)
        require(d_projected, selection[2], layout.PROJECTED_COLUMNS)
        require(spheres, 4, splats.shape[0])
        view = *selection, degree, packed_camera(camera, antialiased), d_projected
        adam = _fused_step(splats, degree, moments, step)
        self.launch("project_update", d_projected.shape[0], *view, *adam, spheres, splats.shape[0])

    def project_pieces(
        self,
        splats: Tensor,
        cameras: Sequence[Camera],
        pieces: Sequence[tuple[int, range]],
        degree: int,
        antialiased: bool = False,
    ) -> tuple[Tensor, Listing]:
        marks = PieceMasks.blank(splats, cameras, pieces, antialiased)
        rows, lists = _parameters(splats, degree), _lists(splats, marks)
        self.launch("mark_pieces", splats.shape[0], *rows, *lists)
        counts = marks.sum_up()
        projected = splats.new_empty(sum(counts), layout.PROJECTED_COLUMNS)
        self.launch("project_pieces", splats.shape[0], *rows, degree, *lists, projected)
        return projected, Listing(counts, degree, marks)

    def project_pieces_backward(
        self,
        splats: Tensor,
        listing: Listing,
        d_projected: Tensor,
        d_splats: Tensor,
        tally: BatchTally | None = None,
    ) -> None:
        given = _piece_gradients(splats, listing, d_projected, tally)
        require(d_splats, *splats.shape)
        self.launch("project_pieces_backward", splats.shape[0], *given, d_splats)

    def project_pieces_update(
        self,
        splats: Tensor,
        listing: Listing,
        d_projected: Tensor,
        moments: tuple[Tensor, Tensor],
        step: AdamStep,
        tally: BatchTally | None = None,
    ) -> None:
        given = _piece_gradients(splats, listing, d_projected, tally)
        adam = _fused_step(splats, listing.degree, moments, step)
        self.launch("project_pieces_update", splats.shape[0], *given, *adam)

    def project_gaussians(
        self, gaussians: Gaussians, camera: Camera, degree: int, antialiased: bool = False
    ) -> Tensor:
        projected = gaussians.means.new_empty(len(gaussians.means), layout.PROJECTED_COLUMNS)
        view = *_checked(gaussians, degree), packed_camera(camera, antialiased)
        self.launch("project_gaussians", projected.shape[0], *view, projected)
        return projected

    def project_gaussians_backward(
        self,
        gaussians: Gaussians,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        antialiased: bool = False,
    ) -> Gaussians:
        require(d_projected, len(gaussians.means), layout.PROJECTED_COLUMNS)
        gradients = Gaussians(*map(torch.zeros_like, gaussians))
        view = *_checked(gaussians, degree), packed_camera(camera, antialiased), d_projected
        self.launch(
            "project_gaussians_backward", d_projected.shape[0], *view, *_pointers(gradients)
        )
        return gradients

    def tally_view(
        self,
        tally: Tally,
        projected: Tensor,
        d_projected: Tensor,
        columns: slice,
        factors: tuple[float, float, float],
        indices: Tensor | None = None,
    ) -> None:
        count = (tally.views if indices is None else indices).shape[0]
        for each in (projected, d_projected):
            require(each, count, layout.PROJECTED_COLUMNS)
        for total in (tally.gradient, tally.weight):
            require(total, tally.views.shape[0])
        view = projected, d_projected, indices, count, columns.start, *factors
        self.launch("tally_view", count, *view, tally.gradient, tally.views, tally.weight)

    def bin(self, projected: Tensor, width: int, rows: range) -> Bins:
        require(projected, projected.shape[0], layout.PROJECTED_COLUMNS)
        return Bins(projected, width, rows, bin_splats(self.launch, projected, width, rows))

    def blend(self, bins: Bins, background: Color) -> Raster:
        blended = blend(self.launch, bins, background, self._blend_tuner.choice)
        return Raster(blended.image, bins.projected, blended)

    def rasterize(self, projected: Tensor, width: int, rows: range, background: Color) -> Raster:
        return self.blend(self.bin(projected, width, rows), background)

    def rasterize_backward(self, raster: Raster, d_image: Tensor, absgrad: bool = True) -> Tensor:
        require(d_image, *raster.image.shape)
        blended: Blended = raster.saved

        def trial(way: Accumulation) -> Tensor:
            """Repeats the forward pass too, since `bucketed` slows that down."""
            again = blend(self.launch, blended.bins, blended.background, way)
            return blend_backward(self.launch, again, d_image)

        tuner = self._blend_tuner
        if tuner.passes % _MEMORY_CHECK_PERIOD == 0 and self.memory_pressure() > _ROOM_FOR_BUCKETS:
            self.save_memory()
        if tuner.before_pass(raster.projected.shape[0] * d_image.numel(), trial):
            self.launch.forget_peak()
        return blend_backward(self.launch, blended, d_image)

    def blend_features(self, bins: Bins, features: Tensor) -> Tensor:
        require(features, len(bins.projected), features.shape[1])
        return blend_features(self.launch, bins, features)

    def blend_features_backward(
        self, bins: Bins, features: Tensor, image: Tensor, d_image: Tensor, absgrad: bool
    ) -> tuple[Tensor, Tensor]:
        require(features, len(bins.projected), features.shape[1])
        for each in (image, d_image):
            require(each, len(bins.rows), bins.width, features.shape[1])
        return blend_features_backward(self.launch, bins, features, image, d_image)

    def planes(self, splats: Tensor, camera: Camera, indices: Tensor | None = None) -> Tensor:
        selection = _selection(splats, indices, 0)
        planes = splats.new_empty(selection[2], 3)
        self.launch("planes", selection[2], *selection, packed_camera(camera, False), planes)
        return planes

    def planes_backward(
        self,
        splats: Tensor,
        camera: Camera,
        d_planes: Tensor,
        d_splats: Tensor,
        indices: Tensor | None = None,
    ) -> None:
        selection = _selection(splats, indices, 0)
        require(d_planes, selection[2], 3)
        require(d_splats, *splats.shape)
        view = *selection, packed_camera(camera, False)
        self.launch("planes_backward", selection[2], *view, d_planes, d_splats)

    def median_planes(self, bins: Bins, planes: Tensor) -> tuple[Tensor, Tensor]:
        return median_planes(
            self.launch, replace(bins, projected=with_planes(bins.projected, planes))
        )

    def agreement(
        self, bins: Bins, planes: Tensor, depths: Tensor, rule: AgreementRule
    ) -> tuple[Tensor, Tensor, Tensor]:
        require(depths, len(bins.rows), bins.width)
        both = replace(bins, projected=with_planes(bins.projected, planes))
        image, d_both = agreement(self.launch, both, depths, rule)
        return image, *without_planes(d_both)

    def listed(self, listing: Listing) -> list[Tensor]:
        marks: PieceMasks = listing.saved
        return marks.indices(listing.counts)

    def photometric_loss(
        self,
        image: Tensor,
        target: Target,
        rows: range,
        l1_weight: float,
        ssim_weight: float,
        own: range | None = None,
    ) -> tuple[Tensor, Tensor]:
        height, width, channels = target.pixels.shape
        require(image, height, width, 3)
        require(target.pixels, height, width, 4 if channels == 4 else 3)
        require(target.valid, height, width)
        own = range(height) if own is None else own
        frame = width, height, channels, rows.start, rows.stop, own.start, own.stop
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
        indices: Tensor | None = None,
    ) -> None:
        (count, columns), active = values.shape, len(step.rates)
        require(gradient, count, columns)
        packed = _packed_step(values, (first, second), step)
        count = count if indices is None else len(indices)
        arrays = values, gradient, first, second, indices, count, columns // 4, active // 4
        if step.shared:
            self.launch("adam_shared", count, *arrays, *packed)
        else:
            self.launch("adam", count * active // 4, *arrays, *packed)

    def shrink_backward(
        self, splats: Tensor, opacity_weight: float, scale_weight: float, d_splats: Tensor
    ) -> None:
        require(d_splats, *splats.shape)
        weights = opacity_weight, scale_weight
        self.launch("shrink_backward", splats.shape[0], *_parameters(splats), *weights, d_splats)

    def perturb(self, splats: Tensor, strength: float, key: int) -> None:
        self.launch("perturb", splats.shape[0], *_parameters(splats), strength, key)


def _lists(splats: Tensor, marks: PieceMasks) -> tuple[Any, ...]:
    if not marks.fit(splats):
        raise ValueError("the masks are of other splats")
    return marks.table, marks.views, marks.masks.shape[1], marks.masks, marks.ends


def _piece_gradients(
    splats: Tensor, listing: Listing, d_projected: Tensor, wanted: BatchTally | None
) -> tuple[Any, ...]:
    """The first arguments of the backward kernels of pieces.cu."""
    require(d_projected, sum(listing.counts), layout.PROJECTED_COLUMNS)
    tally = tally_arguments(wanted) if wanted else (None, None, None, 0, 0.0, 0.0)
    for sums in tally[:3]:
        require(sums, splats.shape[0])
    rows = _parameters(splats, listing.degree)
    return *rows, listing.degree, *_lists(splats, listing.saved), d_projected, *tally


def _fused_step(
    splats: Tensor, degree: int, moments: tuple[Tensor, Tensor], step: AdamStep
) -> tuple[Any, ...]:
    if len(step.rates) != layout.padded_columns(degree):
        raise ValueError(f"{len(step.rates)} rates do not fit the degree {degree}")
    return *moments, *_packed_step(splats, moments, step)


def _packed_step(values: Tensor, moments: tuple[Tensor, Tensor], step: AdamStep) -> tuple[Any, ...]:
    (count, columns), active = values.shape, len(step.rates)
    for moment in moments:
        require(moment, count, layout.padded_columns(0) if step.shared else columns)
    if columns % layout.LINE or active % layout.LINE or not 0 < active <= min(columns, _MAX_RATES):
        raise ValueError(f"{active} rates do not fit {columns} columns")
    return [*step.rates, *[0.0] * (_MAX_RATES - active)], step.constants, step.sparse


def _checked(gaussians: Gaussians, degree: int) -> tuple[Any, ...]:
    """The first arguments of the kernels of gaussians.cu."""
    count, values = gaussians.colors.shape
    for part, shape in zip(gaussians[:4], ([3], [4], [3], []), strict=True):
        require(part, count, *shape)
    plain = degree == layout.PLAIN_COLOR and values in (0, 3)
    if not (
        plain or (0 <= degree <= layout.MAX_DEGREE and values >= 3 * layout.coefficients(degree))
    ):
        raise ValueError(f"{values} numbers a colour do not fit the degree {degree}")
    return *_pointers(gaussians), values, count, degree


def _pointers(gaussians: Gaussians) -> tuple[Tensor | None, ...]:
    return *gaussians[:4], gaussians.colors if gaussians.colors.shape[1] else None


def _selection(
    splats: Tensor, indices: Tensor | None, degree: int
) -> tuple[Tensor, Tensor | None, int, int]:
    """A kernel's first arguments: parameters, indices, the number to work on, and the stride."""
    _, count, stride = _parameters(splats, degree)
    return splats, indices, count if indices is None else len(indices), stride


def _parameters(splats: Tensor, degree: int = 0) -> tuple[Tensor, int, int]:
    """The parameters, the number of splats, and the stride between two in float4s."""
    count, columns = splats.shape
    if (
        not 0 <= degree <= layout.MAX_DEGREE
        or columns % layout.LINE
        or columns < layout.padded_columns(degree)
    ):
        raise ValueError(f"the splats have too few columns for the degree {degree}")
    return splats, count, columns // 4
