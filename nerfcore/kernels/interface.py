"""What a back end implements. layout.py gives the shapes, fields.py the operations of fields.

For splats, backward passes are called by hand and not through autograd: a step has only three, and
a distributed step can exchange projected splats between two of the calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.fields import FieldKernels

Color = tuple[float, float, float]


class Gaussians(NamedTuple):
    """Activated parameters, or their gradients, in contiguous float32 tensors of their own."""

    means: Tensor  # (N, 3)
    quats: Tensor  # (N, 4) wxyz, of any length
    scales: Tensor  # (N, 3)
    opacities: Tensor  # (N,)
    # (N, 3 * coefficients) harmonics. With layout.PLAIN_COLOR: (N, 3), or (N, 0) for no colours.
    colors: Tensor


@dataclass(frozen=True, eq=False)
class Bins:
    """Projected splats, sorted into the tiles of some rows of an image."""

    projected: Tensor
    width: int
    rows: range
    tiles: Any  # the back end's own


@dataclass(frozen=True)
class Raster:
    """A blended image, and what its backward pass needs."""

    image: Tensor
    projected: Tensor
    saved: Any  # the back end's own, for its backward pass


@dataclass(frozen=True)
class Target:
    """The photo that an image is compared with."""

    pixels: Tensor  # (rows, width, 3 or 4) uint8
    valid: Tensor | None  # (rows, width) uint8
    background: Color  # shows through alpha


@dataclass(frozen=True)
class AgreementRule:
    """How a pixel's splats count towards its agreement with a depth.

    Each adds weight / sqrt(1 + (error / tolerance) ** 2), by the relative error of its plane's
    inverse depth. Those that lie FAR_BEHIND add `far_credit` times their weights too, up to a sum
    of weights of `most_far`.
    """

    tolerance: float
    far_credit: float
    most_far: float

    @property
    def constants(self) -> tuple[float, float, float]:
        """The fields of AgreementRule in cuda_ext/math/surface.h."""
        return 1 / self.tolerance, self.far_credit, self.most_far


@dataclass(frozen=True)
class AdamStep:
    """The settings of one update."""

    count: int  # of updates, this one included
    # One rate for each of the first columns, a multiple of 16. The others are left alone.
    rates: Sequence[float]
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-15
    sparse: bool = False  # leaves a number whose gradient is zero, and its moments, as they are
    # The number of a splat's higher harmonics that have no first moment and share one second
    # moment, the mean of their squared gradients. If it is not 0, the moments have 16 columns,
    # and the shared one is in the column of the first higher harmonic.
    shared: int = 0

    @property
    def constants(self) -> tuple[float, ...]:
        """The fields of AdamStep in cuda_ext/math/adam.h."""
        corrections = 1 / (1 - self.beta1**self.count), (1 - self.beta2**self.count) ** -0.5
        shared_mean = 1 / self.shared if self.shared else 0.0
        return self.beta1, self.beta2, self.epsilon, *corrections, shared_mean


@dataclass(frozen=True)
class Tally:
    """The statistics for densification: (N,) each, summed over views."""

    gradient: Tensor  # the length of the view-space gradient
    views: Tensor  # the visibility count
    weight: Tensor  # the splat's blending weights


@dataclass(frozen=True)
class BatchTally:
    """What to add to a tally from each view of a batch."""

    tally: Tally
    columns: slice  # of the gradient: layout.CENTER or layout.ABSGRAD
    gradient_factor: float  # and the view's width for the first column, its height for the second
    weight_factor: float

    def factors(self, camera: Camera) -> tuple[float, float, float]:
        x, y = (self.gradient_factor * side for side in (camera.width, camera.height))
        return x, y, self.weight_factor


@dataclass(frozen=True, eq=False)
class Listing:
    """Which splats `project_pieces` has listed."""

    counts: list[int]  # for each piece
    degree: int
    saved: Any  # the back end's own, for its backward pass


def dilation(camera: Camera) -> float:
    """The variance added to every splat: 0.3 square pixels of the whole photo, as in 3DGS."""
    return 0.3 / camera.stride**2


def with_planes(projected: Tensor, planes: Tensor) -> Tensor:
    """As native kernels take planes: in place of the colours."""
    both = projected.clone()
    both[:, layout.COLOR] = planes
    return both


def without_planes(d_both: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the two arguments of `with_planes`, with nothing for densification."""
    d_planes = d_both[:, layout.COLOR].clone(memory_format=torch.contiguous_format)
    d_both[:, layout.COLOR.start :] = 0
    return d_both, d_planes


def packed_camera(camera: Camera, antialiased: bool) -> list[float]:
    """The fields of Camera in cuda_ext/math/layout.h."""
    r, (x, y, z) = camera.rotation.ravel().tolist(), camera.translation.tolist()
    return [
        *r,
        *(x, y, z),
        *[-(r[i] * x + r[3 + i] * y + r[6 + i] * z) for i in range(3)],  # quicker than `center`
        *(camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, camera.near),
        *(dilation(camera), float(antialiased)),
    ]


class Kernels(FieldKernels, Protocol):
    name: str
    description: str  # of the hardware, for records
    device: torch.device

    def memory_pressure(self) -> float:
        """The peak of the GPU memory allocated, as a fraction of what this process can get."""

    def save_memory(self) -> bool:
        """Switch to kernels that need less memory. Returns False if they are already in use."""

    def tuning_is_due(self) -> bool:
        """Whether the blend's variants of gradient accumulation should be timed again."""

    def allow_tuning(self, now: bool) -> None:
        """Set whether the next backward blend times the variants. By default it does when due."""

    def accumulation(self) -> str | None:
        """The variant of gradient accumulation last used, or None if there is no choice."""

    def bounding_spheres(
        self, splats: Tensor, spheres: Tensor, indices: Tensor | None = None
    ) -> None:
        """Set the columns of `spheres` (4, N): a splat's mean, and its largest log scale."""

    def cull(self, spheres: Tensor, cameras: Sequence[Camera]) -> Tensor:
        """The ascending indices of the splats whose spheres may be in any camera's frustum."""

    def project(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        indices: Tensor | None = None,
        antialiased: bool = False,
    ) -> Tensor:
        """The projected splats, coloured by the harmonics up to `degree`.

        Here and below, `indices` are distinct and int64, and no other splat is touched. There is
        then one projected splat for each index. `antialiased` fades a splat as far as the
        dilation widens it.
        """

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
        """Add to `d_splats`. `d_projected` must be zero for splats outside the view."""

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
        """`project_backward`, `adam` and `bounding_spheres` in one pass, storing no gradient."""

    def project_pieces(
        self,
        splats: Tensor,
        cameras: Sequence[Camera],
        pieces: Sequence[tuple[int, range]],
        degree: int,
        antialiased: bool = False,
    ) -> tuple[Tensor, Listing]:
        """For each piece in turn, the projected splats that overlap it, in their own order.

        A piece is the number of a camera, and rows of its image. They are in the cameras' order.
        """

    def project_pieces_backward(
        self,
        splats: Tensor,
        listing: Listing,
        d_projected: Tensor,
        d_splats: Tensor,
        tally: BatchTally | None = None,
    ) -> None:
        """Add to `d_splats` and the tally. A view's gradient is the sum of its pieces'."""

    def project_pieces_update(
        self,
        splats: Tensor,
        listing: Listing,
        d_projected: Tensor,
        moments: tuple[Tensor, Tensor],
        step: AdamStep,
        tally: BatchTally | None = None,
    ) -> None:
        """`project_pieces_backward` and `adam` in one pass, storing no gradient."""

    def project_gaussians(
        self, gaussians: Gaussians, camera: Camera, degree: int, antialiased: bool = False
    ) -> Tensor:
        """`project`, for parameters that are already activated."""

    def project_gaussians_backward(
        self,
        gaussians: Gaussians,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        antialiased: bool = False,
    ) -> Gaussians:
        """The gradient of each of the parameters."""

    def tally_view(
        self,
        tally: Tally,
        projected: Tensor,
        d_projected: Tensor,
        columns: slice,
        factors: tuple[float, float, float],
        indices: Tensor | None = None,
    ) -> None:
        """Add one view to `tally`. `factors` scale the gradient's two `columns`, and the weight."""

    def bin(self, projected: Tensor, width: int, rows: range) -> Bins:
        """Sort the splats into the tiles of these rows of the image, for any number of blends."""

    def blend(self, bins: Bins, background: Color) -> Raster:
        """The RGB image. A pixel's value does not depend on the range of rows."""

    def rasterize(self, projected: Tensor, width: int, rows: range, background: Color) -> Raster:
        """`bin`, then `blend`."""

    def rasterize_backward(self, raster: Raster, d_image: Tensor, absgrad: bool = True) -> Tensor:
        """The projected splats' gradient. Without `absgrad`, its columns may be left at zero."""

    def blend_features(self, bins: Bins, features: Tensor) -> Tensor:
        """The image (rows, width, C) of `features` (N, C), over a background of zeros."""

    def blend_features_backward(
        self, bins: Bins, features: Tensor, image: Tensor, d_image: Tensor, absgrad: bool
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the projected splats, as above, and of the features."""

    def planes(self, splats: Tensor, camera: Camera, indices: Tensor | None = None) -> Tensor:
        """The plane through each mean on which the rays near it meet the splat's peak density."""

    def planes_backward(
        self,
        splats: Tensor,
        camera: Camera,
        d_planes: Tensor,
        d_splats: Tensor,
        indices: Tensor | None = None,
    ) -> None:
        """Add to `d_splats`."""

    def median_planes(self, bins: Bins, planes: Tensor) -> tuple[Tensor, Tensor]:
        """(rows, width) each: the median splat's plane at the pixel, and its index as int32.

        The median is the last splat met while over half of the light is left. Where there is no
        splat, the two are 0 and -1.
        """

    def agreement(
        self, bins: Bins, planes: Tensor, depths: Tensor, rule: AgreementRule
    ) -> tuple[Tensor, Tensor, Tensor]:
        """How much of each pixel comes from near its depth in `depths` (rows, width), from 0 to 1.

        Returns that image, which is 0 where the depth is, and its sum's gradients for the projected
        splats and for the planes. The bins must have been blended.
        """

    def listed(self, listing: Listing) -> list[Tensor]:
        """For each piece, the indices of its splats."""

    def photometric_loss(
        self,
        image: Tensor,
        target: Target,
        rows: range,
        l1_weight: float,
        ssim_weight: float,
        own: range | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient for the whole of `image`.

        The loss is l1_weight * |image - target| + ssim_weight * (1 - SSIM), summed over the
        channels and valid pixels of `rows`. SSIM sees zeros beyond `image` and in invalid pixels,
        so a strip with 5 more rows on each side gives exactly its share of a taller image's loss.
        With `own`, only those rows' terms are summed, and the gradient is zero in the others.
        """

    def adam(
        self,
        values: Tensor,
        gradient: Tensor,
        first: Tensor,
        second: Tensor,
        step: AdamStep,
        indices: Tensor | None = None,
    ) -> None:
        """Update the values and both moments in place, and clear the gradient."""

    def shrink_backward(
        self, splats: Tensor, opacity_weight: float, scale_weight: float, d_splats: Tensor
    ) -> None:
        """Add the gradient of the weighted sums of all opacities and all scales."""

    def perturb(self, splats: Tensor, strength: float, key: int) -> None:
        """Move nearly transparent splats by strength * covariance * normal noise.

        The noise is a function of the 32-bit key and the splat's index.
        """
