"""What a back end implements for radiance fields.

R is a number of rays and S a number of samples. Operations on points take and give one row for
each axis or feature and one column for each point, which suits vectors and warps alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from nerfcore.kernels.constants import integer, span

# The columns of a ray's sums. Depth is not yet divided by opacity.
RAY_COLOR = span("ray::kColor", 3)
RAY_OPACITY = integer("ray::kOpacity")
RAY_DEPTH = integer("ray::kDepth")
RAY_DISTORTION = integer("ray::kDistortion")
RAY_COLUMNS = integer("ray::kColumns")

# A voxel's row: density, then RGB for each of 9 harmonics, then padding.
VOXEL_COLUMNS = integer("kVoxelColumns")
VOXEL_DEGREE = integer("kVoxelDegree")


@dataclass(frozen=True, eq=False)
class Samples:
    """Intervals along rays, packed: ordered by ray, then by distance."""

    t_starts: Tensor  # (S,) float32
    t_ends: Tensor
    ray_indices: Tensor  # (S,) int64
    offsets: Tensor  # (R + 1,) int64: ray r has the samples from offsets[r] up to offsets[r + 1]
    # The starts and ends in the spacing in which distortion is measured, if that is not t.
    spaced: tuple[Tensor, Tensor] | None = None

    def __len__(self) -> int:
        return len(self.t_starts)


@dataclass(frozen=True, eq=False)
class MarchRays:
    origins: Tensor  # (R, 3)
    directions: Tensor  # (R, 3)
    near: Tensor  # (R,)
    far: Tensor
    jitter: Tensor  # (R,) in steps
    cursor: Tensor  # (R,) int32: the next step of each ray, or -1 once it has ended


@dataclass(frozen=True, eq=False)
class MarchGrid:
    occupied: Tensor  # (levels, z, y, x) bool. Level l is the box grown 2^l times about its centre
    box: Sequence[float]  # the lowest x, y and z, then the highest
    step: float
    cone: float  # a step is at least this share of the distance


class Composite(NamedTuple):
    weights: Tensor  # (S,)
    transmittance: Tensor  # (S,) in front of each sample
    sums: Tensor  # (R, RAY_COLUMNS)


class HashLevel(NamedTuple):
    cells: int  # a side
    first: int  # entry of the table
    size: int  # entries: a power of two, unless there is one for every corner


class FieldKernels(Protocol):
    waves: Sequence[int]  # the limits that suit successive marches. The last repeats

    def march(self, rays: MarchRays, grid: MarchGrid, limit: int) -> Samples:
        """Each ray's next steps whose middles are occupied, up to `limit`. Moves the cursors on."""

    def composite(self, samples: Samples, sigma: Tensor, rgb: Tensor | None) -> Composite:
        """Volume rendering of densities (S,) and colours (S, 3)."""

    def composite_backward(
        self,
        samples: Samples,
        sigma: Tensor,
        rgb: Tensor | None,
        result: Composite,
        d_sums: Tensor,
        d_weights: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """The gradients of sigma and rgb."""

    def resample(self, edges: Tensor, weights: Tensor, jitter: Tensor, count: int) -> Tensor:
        """Edges (R, count + 1) at the quantiles (j + jitter) / (count + 1) of a histogram.

        The histogram has edges (R, n + 1) and weights (R, n). No gradient passes through this.
        """

    def hash_encode(self, positions: Tensor, levels: Sequence[HashLevel], table: Tensor) -> Tensor:
        """Features (2 * levels, S) of positions (3, S) in the unit cube. `table` is (any, 2)."""

    def hash_encode_backward(
        self,
        positions: Tensor,
        levels: Sequence[HashLevel],
        table: Tensor,
        d_features: Tensor,
        d_table: Tensor,
        wants_positions: bool,
    ) -> Tensor | None:
        """Add to `d_table`, and return the gradient of the positions if it is wanted."""

    def voxel_lookup(
        self, positions: Tensor, directions: Tensor | None, links: Tensor, table: Tensor
    ) -> Tensor:
        """Density and RGB before activation, (4, S); without directions (3, S), density alone.

        `links` (z, y, x) int32 holds each voxel's row of the table, or -1 for a voxel of zeros.
        Values lie at the voxels' centres, and are blended trilinearly.
        """

    def voxel_lookup_backward(
        self,
        positions: Tensor,
        directions: Tensor,
        links: Tensor,
        d_values: Tensor,
        d_table: Tensor,
    ) -> None:
        """Add to `d_table`."""

    def mlp(self, widths: Sequence[int], weights: Tensor, inputs: Tensor) -> Tensor:
        """A ReLU network without biases. `weights` holds each layer's (out, in) matrix in turn."""

    def mlp_backward(
        self,
        widths: Sequence[int],
        weights: Tensor,
        inputs: Tensor,
        d_outputs: Tensor,
        d_weights: Tensor,
        wants_inputs: bool,
    ) -> Tensor | None:
        """Add to `d_weights`, and return the gradient of the inputs if it is wanted."""
