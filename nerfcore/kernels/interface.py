"""What a back end implements. layout.py gives the shapes, and fields.py the other half.

For splats, backward passes are called by hand and not through autograd: a step has only three, and
whoever spreads a step over ranks can exchange screen rows between two plain calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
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

    screen: Tensor
    width: int
    rows: range
    tiles: Any  # the back end's own


@dataclass(frozen=True)
class Raster:
    image: Tensor
    screen: Tensor
    saved: Any  # the back end's own, for its backward pass


@dataclass(frozen=True)
class Target:
    pixels: Tensor  # (rows, width, 3 or 4) uint8
    valid: Tensor | None  # (rows, width) uint8
    background: Color  # shows through alpha


@dataclass(frozen=True)
class AdamStep:
    count: int  # of updates, this one included
    # One rate for each of the first columns, a multiple of 16. The others are left alone.
    rates: Sequence[float]
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-15
    sparse: bool = False  # leaves a number whose gradient is zero, and its moments, as they are
    # How many of a splat's harmonics, those after the constant one, have no momentum and share one
    # second moment, that of their mean square. If any do, the moments have only 16 columns, and
    # that one lies in the first of theirs.
    shared: int = 0

    @property
    def constants(self) -> tuple[float, ...]:
        """The fields of AdamStep in cuda_ext/math/adam.h."""
        corrections = 1 / (1 - self.beta1**self.count), (1 - self.beta2**self.count) ** -0.5
        shared_mean = 1 / self.shared if self.shared else 0.0
        return self.beta1, self.beta2, self.epsilon, *corrections, shared_mean


@dataclass(frozen=True)
class Tally:
    """Sums over views, (N,) each, that densification goes by."""

    gradient: Tensor  # of the length of a view-space gradient
    views: Tensor  # that the splat was in
    weight: Tensor


def packed_camera(camera: Camera) -> list[float]:
    """The fields of Camera in cuda_ext/math/layout.h."""
    return [
        *camera.rotation.ravel().tolist(),
        *camera.translation.tolist(),
        *camera.center.tolist(),
        *(camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, camera.near),
        *(camera.dilation, float(camera.antialiased)),
    ]


class Kernels(FieldKernels, Protocol):
    name: str
    description: str  # of the hardware, for records
    device: torch.device

    def memory_pressure(self) -> float:
        """The most of a GPU's memory that we have held, as a share of what we could have."""

    def save_memory(self) -> bool:
        """Give up speed for memory from now on. Returns whether there was any to give up."""

    def tuning_is_due(self) -> bool:
        """Whether the blend's ways of accumulating should be timed again."""

    def allow_tuning(self, now: bool) -> None:
        """Whether the next backward blend times them. Until this is called, it decides alone."""

    def accumulation(self) -> str | None:
        """How gradients were last added up, where there is a choice."""

    def bounding_spheres(self, splats: Tensor, spheres: Tensor, rows: Tensor | None = None) -> None:
        """Set the columns of `spheres` (4, N): a splat's mean, and its largest log scale."""

    def cull(self, spheres: Tensor, cameras: Sequence[Camera]) -> Tensor:
        """The indices, ascending, of all splats that any of the cameras sees, and of few others."""

    def project(
        self, splats: Tensor, camera: Camera, degree: int, rows: Tensor | None = None
    ) -> Tensor:
        """Screen rows, coloured by the harmonics up to `degree`.

        Here and below, `rows` are distinct int64 indices, and no other row of a table is touched.
        The screen then has one row for each of them.
        """

    def project_backward(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_screen: Tensor,
        d_splats: Tensor,
        rows: Tensor | None = None,
    ) -> None:
        """Add to `d_splats`. The rows of `d_screen` are zero for splats outside the view."""

    def project_update(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_screen: Tensor,
        moments: tuple[Tensor, Tensor],
        step: AdamStep,
        rows: Tensor | None = None,
        spheres: Tensor | None = None,
    ) -> None:
        """`project_backward`, `adam` and `bounding_spheres` in one pass, with no gradient table."""

    def project_gaussians(self, gaussians: Gaussians, camera: Camera, degree: int) -> Tensor:
        """`project`, for parameters that are already activated."""

    def project_gaussians_backward(
        self, gaussians: Gaussians, camera: Camera, degree: int, d_screen: Tensor
    ) -> Gaussians:
        """The gradient of each of the parameters."""

    def tally_view(
        self,
        tally: Tally,
        screen: Tensor,
        d_screen: Tensor,
        columns: slice,
        factors: tuple[float, float, float],
        rows: Tensor | None = None,
    ) -> None:
        """Add a view. `factors` scale the gradient's two `columns`, and the weight."""

    def bin(self, screen: Tensor, width: int, rows: range) -> Bins:
        """What any number of blends of these rows of the image share."""

    def blend(self, bins: Bins, background: Color) -> Raster:
        """The RGB image. A pixel's value does not depend on the range of rows."""

    def rasterize(self, screen: Tensor, width: int, rows: range, background: Color) -> Raster:
        """`bin`, then `blend`."""

    def rasterize_backward(
        self, raster: Raster, d_image: Tensor, absolute_pull: bool = True
    ) -> Tensor:
        """The screen gradient. Without `absolute_pull`, those columns may be left at zero."""

    def blend_features(self, bins: Bins, features: Tensor) -> Tensor:
        """The image (rows, width, C) of `features` (N, C), over a background of zeros."""

    def blend_features_backward(
        self, bins: Bins, features: Tensor, image: Tensor, d_image: Tensor, absgrad: bool
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the projected splats, as from `rasterize_backward`, and the features."""

    def photometric_loss(
        self, image: Tensor, target: Target, rows: range, l1_weight: float, ssim_weight: float
    ) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient for the whole of `image`.

        The loss is l1_weight * |image - target| + ssim_weight * (1 - SSIM), summed over the
        channels and valid pixels of `rows`. SSIM sees zeros beyond `image` and in invalid pixels,
        so a strip with 5 more rows on each side gives exactly its share of a taller image's loss.
        """

    def adam(
        self,
        values: Tensor,
        gradient: Tensor,
        first: Tensor,
        second: Tensor,
        step: AdamStep,
        rows: Tensor | None = None,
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
