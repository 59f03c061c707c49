"""A hash grid's whole field, which a GPU marches through and trains in a few fused kernels.

They compute what methods/field/ puts together from torch operations on a CPU. `rays` is the table
of `Rays`, and `block` that of a `RayBlock`, in geometry/rays.py.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from nerfcore.kernels.fields import HashLevel

WELL_OUTSIDE = 0.3  # of a ray's range of depths, as the log of a ratio of distances

# Called with each part of a gradient, as soon as nothing more will be added to it.
WhenWhole = Callable[[Tensor], None]


class Network(NamedTuple):
    widths: Sequence[int]
    weights: Tensor


class HashField(NamedTuple):
    levels: Sequence[HashLevel]  # those in use. The features of the others are zero
    table: Tensor
    geometry: Network  # its first output is the log of the density, plus 1
    color: Network  # takes the geometry's outputs, then the harmonics of the direction


class HashFieldGradients(NamedTuple):
    table: Tensor
    geometry: Tensor
    color: Tensor


class MarchLimits(NamedTuple):
    """Where a ray starts and ends, and which samples it drops, as for `OccupancyGrid.sample`."""

    box: Sequence[float]  # of the outermost level
    near: float
    early_stop: float
    alpha_threshold: float
    mean_thickness: Tensor


class LossWeights(NamedTuple):
    """The loss is a sum over rays, so these are already divided by the number of rays."""

    color: float
    distortion: float
    depth: float  # applies if the block has ranges of depths
    # Nearer than this, a sample's gradient is scaled by the square of its distance. 0 for never.
    full_gradient_from: float
