"""Finding the splats that a view may see without reading the others."""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Kernels

_WORTHWHILE = 0.85  # at most, the share of splats in view
_PATIENCE, _PAUSE = 4, 100  # after so many updates in a row that saved nothing, skip so many
_FEWEST_ON_A_GPU = 8_000_000  # culling makes the host wait, which only a long step repays


class Culler:
    """A bounding sphere for each splat. They never hide one, so they change no result."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._parameters: weakref.ref[Tensor] | None = None  # weak, so that a replaced one is freed
        self._wasted = self._pause = 0
        # Whoever moves or enlarges splats must refresh these. None while culling pauses.
        self.spheres: Tensor | None = None

    def in_view(self, parameters: Tensor, cameras: Sequence[Camera]) -> Tensor | None:
        """Indices in ascending order, or None for all."""
        self._pause -= 1
        if self._pause > 0 or (not parameters.is_cpu and len(parameters) < _FEWEST_ON_A_GPU):
            self.spheres = None
            return None
        if self.spheres is None or not self._parameters or self._parameters() is not parameters:
            self._parameters, self.spheres = (
                weakref.ref(parameters),
                parameters.new_empty(4, len(parameters)),
            )
            self._kernels.bounding_spheres(parameters, self.spheres)
        indices = self._kernels.cull(self.spheres, cameras)
        self._wasted = self._wasted + 1 if len(indices) > _WORTHWHILE * len(parameters) else 0
        if self._wasted < _PATIENCE:
            return indices
        self.spheres, self._pause = None, _PAUSE
        return None


def morton_order(means: Tensor) -> Tensor:
    """An order in which neighbours in space are mostly neighbours in memory."""
    if not len(means):
        return torch.arange(0, device=means.device)
    middle = means.median(0).values
    spread = (means - middle).abs().amax(1).median().clamp(min=1e-20)
    # Squeezed, so that far strays do not take all the cells.
    cells = (((means - middle) / spread).asinh() / 20 + 0.5).nan_to_num().clamp(0, 1)
    cells = (cells * 0xFFFF).long()
    masks = 0xFF0000FF, 0xF00F00F00F, 0xC30C30C30C3, 0x249249249249
    for shift, mask in zip((16, 8, 4, 2), masks, strict=True):
        cells = (cells | cells << shift) & mask
    return (cells[:, 0] << 2 | cells[:, 1] << 1 | cells[:, 2]).argsort(stable=True)
