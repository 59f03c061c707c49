"""The part of a scene that a model is trained for."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from nerfcore.geometry.camera import Float64

if TYPE_CHECKING:  # the cache stage has no other need of torch
    from torch import Tensor

Chosen = NDArray[np.bool_]


class Region:
    """The base class is the whole scene. Each method gives a mask of points (N, 3)."""

    backdrop: tuple[float, float, float] | None = None  # the colour behind it, if not black

    def visible(self, points: Float64) -> Chosen:
        """The points in the region, and those that its views show behind it."""
        return np.ones(len(points), bool)

    def contains(self, points: Float64) -> Chosen:
        return np.ones(len(points), bool)

    def contains_means(self, means: "Tensor") -> "Tensor":
        """As `contains`, on the tensor's device."""
        return means.new_ones(len(means)).bool()

    def may_be_occupied(self, points: Float64, radii: Float64) -> Chosen:
        """The points that may have a surface within these distances."""
        return np.ones(len(points), bool)

    def is_shared(self, points: Float64, scales: Float64) -> Chosen:
        """The splats, in any region, that show in the pixels of another's too."""
        return np.zeros(len(points), bool)

    def confine(self, means: "Tensor") -> bool:
        """Move those that lie too low or too high, in place. Returns whether any may move."""
        return False

    def largest_scales(self, means: "Tensor") -> "Tensor | None":
        """How large a splat at each point may be, if there is a limit."""
        return None
