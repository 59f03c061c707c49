"""Going on when a view does not fit into the GPU's memory."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from nerfcore.kernels.interface import Kernels

log = logging.getLogger(__name__)

_FEWEST_ROWS = 16  # a tile's. Below that, the halo is most of a strip

RowRenderer = Callable[[range], tuple[Tensor, Tensor]]  # of some rows: a loss, and its gradient


class Strips:
    """Renders rows all at once, and in twice as many strips each time that memory runs out."""

    def __init__(self, kernels: Kernels, may_split: bool = True) -> None:
        self._kernels, self._may_split, self._count = kernels, may_split, 1

    def limits(self) -> dict[str, int]:
        return {"strips": self._count} if self._count > 1 else {}

    def reset(self) -> None:
        """Try whole views again, after memory has been freed."""
        self._count = 1

    def summed(self, render: RowRenderer, rows: range) -> tuple[Tensor, Tensor]:
        while True:
            height = max(-(-len(rows) // self._count), _FEWEST_ROWS)
            try:
                return _in_strips(render, rows, height)
            except torch.OutOfMemoryError:
                if self._kernels.save_memory():
                    log.warning("the GPU's memory ran out, so the blend gives up `bucketed`")
                elif height == _FEWEST_ROWS or not self._may_split:
                    raise
                else:
                    self._count *= 2
                    log.warning(
                        "the GPU's memory ran out, so views are rendered in %d strips", self._count
                    )


def _in_strips(render: RowRenderer, rows: range, height: int) -> tuple[Tensor, Tensor]:
    loss, gradient = render(rows[:height])
    for top in range(height, len(rows), height):
        share, part = render(rows[top : top + height])
        loss, gradient = loss + share, gradient.add_(part)
        del part  # before the next strip needs the room
    return loss, gradient
