"""The part of a scene that a model is trained for."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nerfcore.geometry.camera import Float64

Chosen = NDArray[np.bool_]


class Region:
    """As it stands, everywhere. Each method chooses among points (N, 3) of the scene."""

    backdrop: tuple[float, float, float] | None = None  # what will lie behind it, if not black

    def concerns(self, points: Float64) -> Chosen:
        """Those that the model has to show, if only because they lie behind its own."""
        return np.ones(len(points), bool)

    def surrounds(self, points: Float64) -> Chosen:
        """Those that it is to get right."""
        return np.ones(len(points), bool)

    def may_hold(self, points: Float64, radii: Float64) -> Chosen:
        """Those that may have anything but air within these distances."""
        return np.ones(len(points), bool)

    def largest_scales(self, means: Tensor) -> Tensor | None:
        """How large a splat at each may be, if there is a limit."""
        return None
