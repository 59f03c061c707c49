"""The CPU back end: the native kernels of cpu_ext/, for the widest vectors this processor has."""

import importlib
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcore.errors import InputError
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.cpu_fields import CpuFieldKernels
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
from nerfcore.kernels.layout import PROJECTED_COLUMNS
from nerfcore.kernels.pieces import PieceMasks, tally_arguments

ISA_VARIABLE = "NERFCORE_CPU_ISA"


def instruction_sets() -> list[str]:
    """The instruction sets that this processor runs, widest last. Empty if nothing was built."""
    try:
        return list(_module("baseline").instruction_sets())
    except ModuleNotFoundError:
        return []


def _module(isa: str) -> ModuleType:
    return importlib.import_module(f"nerfcore.kernels._cpu_{isa}")


def _optional(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.numpy()


def _arrays(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part.numpy() if isinstance(part, Tensor) else part for part in parts)


def _piece_gradients(
    splats: Tensor, listing: Listing, d_projected: Tensor, wanted: BatchTally | None
) -> tuple[Any, ...]:
    tally = _arrays(tally_arguments(wanted)) if wanted else None
    return splats.numpy(), listing.degree, _arrays(listing.saved), d_projected.numpy(), tally


class CpuKernels(CpuFieldKernels):
    name = "cpu"
    device = torch.device("cpu")

    def __init__(self, threads: int, isa: str | None = None) -> None:
        if not (available := instruction_sets()):
            raise InputError("cpu_ext", "the CPU's kernels are not built", "Run `make setup`")
        self.isa = isa or os.environ.get(ISA_VARIABLE) or available[-1]
        if self.isa not in available:
            raise InputError(
                ISA_VARIABLE,
                f"this processor does not run `{self.isa}`",
                f"Unset it, or choose from {', '.join(available)}",
            )
        self.description = f"cpu ({self.isa})"
        self._native = _module(self.isa)
        self.set_threads(threads)

    def set_threads(self, threads: int) -> None:
        self._native.set_threads(threads)

    def memory_pressure(self) -> float:
        return 0.0  # or the model would depend on what else the machine is doing

    def save_memory(self) -> bool:
        return False

    def tuning_is_due(self) -> bool:
        return False

    def allow_tuning(self, now: bool) -> None:
        pass

    def accumulation(self) -> str | None:
        return None

    def bounding_spheres(
        self, splats: Tensor, spheres: Tensor, indices: Tensor | None = None
    ) -> None:
        self._native.bounding_spheres(splats.numpy(), _optional(indices), spheres.numpy())

    def cull(self, spheres: Tensor, cameras: Sequence[Camera]) -> Tensor:
        planes = frustum_planes(cameras).astype(np.float32)
        visible = torch.empty(spheres.shape[1], dtype=torch.int64)
        return visible[: self._native.cull(spheres.numpy(), planes, visible.numpy())]

    def project(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        indices: Tensor | None = None,
        antialiased: bool = False,
    ) -> Tensor:
        projected = splats.new_empty(len(splats if indices is None else indices), PROJECTED_COLUMNS)
        self._native.project(
            splats.numpy(),
            _optional(indices),
            degree,
            packed_camera(camera, antialiased),
            projected.numpy(),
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
        self._native.project_backward(
            splats.numpy(),
            _optional(indices),
            degree,
            packed_camera(camera, antialiased),
            d_projected.numpy(),
            d_splats.numpy(),
        )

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
        view = _optional(indices), degree, packed_camera(camera, antialiased), d_projected.numpy()
        adam = moments[0].numpy(), moments[1].numpy(), step.rates, step.constants, step.sparse
        self._native.project_update(splats.numpy(), *view, *adam, _optional(spheres))

    def project_pieces(
        self,
        splats: Tensor,
        cameras: Sequence[Camera],
        pieces: Sequence[tuple[int, range]],
        degree: int,
        antialiased: bool = False,
    ) -> tuple[Tensor, Listing]:
        marks = PieceMasks.blank(splats, cameras, pieces, antialiased)
        self._native.mark_pieces(splats.numpy(), _arrays(marks))
        counts = marks.sum_up()
        projected = splats.new_empty(sum(counts), PROJECTED_COLUMNS)
        self._native.project_pieces(splats.numpy(), degree, _arrays(marks), projected.numpy())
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
        self._native.project_pieces_backward(*given, d_splats.numpy())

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
        adam = *_arrays(moments), step.rates, step.constants, step.sparse
        self._native.project_pieces_update(*given, *adam)

    def project_gaussians(
        self, gaussians: Gaussians, camera: Camera, degree: int, antialiased: bool = False
    ) -> Tensor:
        projected = gaussians.means.new_empty(len(gaussians.means), PROJECTED_COLUMNS)
        self._native.project_gaussians(
            _arrays(gaussians), degree, packed_camera(camera, antialiased), projected.numpy()
        )
        return projected

    def project_gaussians_backward(
        self,
        gaussians: Gaussians,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        antialiased: bool = False,
    ) -> Gaussians:
        gradients = Gaussians(*map(torch.empty_like, gaussians))
        view = degree, packed_camera(camera, antialiased), d_projected.numpy()
        self._native.project_gaussians_backward(_arrays(gaussians), *view, _arrays(gradients))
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
        sums = tally.gradient.numpy(), tally.views.numpy(), tally.weight.numpy()
        view = projected.numpy(), d_projected.numpy(), _optional(indices)
        self._native.tally_view(*view, columns.start, factors, *sums)

    def bin(self, projected: Tensor, width: int, rows: range) -> Bins:
        tiles = self._native.bin(projected.numpy(), width, rows.start, rows.start + len(rows))
        return Bins(projected, width, rows, tiles)

    def blend(self, bins: Bins, background: Color) -> Raster:
        image = bins.projected.new_empty(len(bins.rows), bins.width, 3)
        self._native.blend(bins.projected.numpy(), bins.tiles, background, image.numpy())
        return Raster(image, bins.projected, bins.tiles)

    def rasterize(self, projected: Tensor, width: int, rows: range, background: Color) -> Raster:
        return self.blend(self.bin(projected, width, rows), background)

    def rasterize_backward(self, raster: Raster, d_image: Tensor, absgrad: bool = True) -> Tensor:
        d_projected = raster.projected.new_empty(raster.projected.shape)
        self._native.rasterize_backward(
            raster.projected.numpy(),
            raster.saved,
            raster.image.numpy(),
            d_image.numpy(),
            absgrad,
            d_projected.numpy(),
        )
        return d_projected

    def blend_features(self, bins: Bins, features: Tensor) -> Tensor:
        image = features.new_empty(len(bins.rows), bins.width, features.shape[1])
        self._native.blend_features(
            bins.projected.numpy(), bins.tiles, features.numpy(), image.numpy()
        )
        return image

    def blend_features_backward(
        self, bins: Bins, features: Tensor, image: Tensor, d_image: Tensor, absgrad: bool
    ) -> tuple[Tensor, Tensor]:
        d_projected, d_features = torch.empty_like(bins.projected), torch.empty_like(features)
        forward = bins.projected.numpy(), bins.tiles, features.numpy(), image.numpy()
        self._native.blend_features_backward(
            *forward, d_image.numpy(), absgrad, d_projected.numpy(), d_features.numpy()
        )
        return d_projected, d_features

    def planes(self, splats: Tensor, camera: Camera, indices: Tensor | None = None) -> Tensor:
        planes = splats.new_empty(len(splats if indices is None else indices), 3)
        view = _optional(indices), packed_camera(camera, False)
        self._native.planes(splats.numpy(), *view, planes.numpy())
        return planes

    def planes_backward(
        self,
        splats: Tensor,
        camera: Camera,
        d_planes: Tensor,
        d_splats: Tensor,
        indices: Tensor | None = None,
    ) -> None:
        view = _optional(indices), packed_camera(camera, False)
        self._native.planes_backward(splats.numpy(), *view, d_planes.numpy(), d_splats.numpy())

    def median_planes(self, bins: Bins, planes: Tensor) -> tuple[Tensor, Tensor]:
        values = planes.new_empty(len(bins.rows), bins.width)
        chosen, both = (
            torch.empty(values.shape, dtype=torch.int32),
            with_planes(bins.projected, planes),
        )
        self._native.median_planes(both.numpy(), bins.tiles, values.numpy(), chosen.numpy())
        return values, chosen

    def agreement(
        self, bins: Bins, planes: Tensor, depths: Tensor, rule: AgreementRule
    ) -> tuple[Tensor, Tensor, Tensor]:
        both = with_planes(bins.projected, planes)
        image, d_both = torch.empty_like(depths), torch.empty_like(both)
        self._native.agreement(
            both.numpy(), bins.tiles, depths.numpy(), rule.constants, image.numpy(), d_both.numpy()
        )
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
        d_image, own = image.new_empty(image.shape), range(len(image)) if own is None else own
        loss = self._native.photometric_loss(
            image.numpy(),
            target.pixels.numpy(),
            None if target.valid is None else target.valid.numpy(),
            target.background,
            rows.start,
            rows.stop,
            own.start,
            own.stop,
            l1_weight,
            ssim_weight,
            d_image.numpy(),
        )
        return torch.scalar_tensor(loss), d_image

    def adam(
        self,
        values: Tensor,
        gradient: Tensor,
        first: Tensor,
        second: Tensor,
        step: AdamStep,
        indices: Tensor | None = None,
    ) -> None:
        self._native.adam(
            values.numpy(),
            gradient.numpy(),
            first.numpy(),
            second.numpy(),
            _optional(indices),
            step.rates,
            step.constants,
            step.sparse,
        )

    def shrink_backward(
        self, splats: Tensor, opacity_weight: float, scale_weight: float, d_splats: Tensor
    ) -> None:
        self._native.shrink_backward(splats.numpy(), opacity_weight, scale_weight, d_splats.numpy())

    def perturb(self, splats: Tensor, strength: float, key: int) -> None:
        self._native.perturb(splats.numpy(), strength, key)
