"""What a GPU draws for itself in training a field: its rays, and the cells that it refreshes.

Each draw is a function of a 32-bit key and a counter, so any share of them can be made alone. The
CPU's back end has none of this: it draws with numpy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

RUN = 64  # pixels of a slot whose valid ones are counted together
BAND_COLUMNS, CAMERA_COLUMNS, RAY_KEYS = 3, 15, 6


@dataclass(frozen=True, eq=False)
class RayPool:
    """Bands of the training views, a band a slot, with all that it takes to cast their rays."""

    pixels: Tensor  # (slots, rows, width, 4 or 5) uint8: RGB, any alpha, and whether it is valid
    # (slots, any) int32: the view, its top row, the phase of the lattice, then `valid_counts`
    bands: Tensor
    ends: Tensor  # (slots,) int64: the valid pixels up to each slot's end
    stride: int  # row y of a slot is row `stride * y + (phase + 5 * x) % stride` of its band
    cameras: Tensor  # (views, CAMERA_COLUMNS): `RayCaster.table`, then the width and the height
    log_ranges: Tensor | None  # (views, side, side, 2): coarse depth maps

    @property
    def columns(self) -> int:
        """Of a `RayBlock`."""
        return 14 if self.log_ranges is None else 16


class Cells(NamedTuple):
    """The buffers and the box of an `OccupancyGrid`."""

    thickness: Tensor  # (levels, z, y, x), and negative in cells that are excluded
    occupied: Tensor
    mean_thickness: Tensor
    box: Sequence[float]


def valid_counts(pixels: NDArray[np.uint8]) -> NDArray[np.int32]:
    """(slots, runs): each slot's valid pixels up to the end of each run."""
    size = pixels.shape[1] * pixels.shape[2]
    runs = -(-size // RUN)
    counts, valid = np.empty((len(pixels), runs), np.int32), np.zeros(runs * RUN, np.bool_)
    for slot, row in zip(pixels, counts, strict=True):  # in turn, since a pool has gigabytes
        valid[:size] = slot[..., -1].reshape(-1)
        valid.view(np.uint8).reshape(runs, RUN).sum(axis=1, dtype=np.uint8).cumsum(out=row)
    return counts


def random_keys(random: np.random.Generator, count: int) -> list[int]:
    keys: list[int] = random.integers(2**32, size=count).tolist()
    return keys


class Draws(Protocol):
    device: torch.device

    def rays(self, pool: RayPool, keys: Sequence[int], share: range) -> Tensor:
        """These rows of a `RayBlock`'s table, through valid pixels, of which there must be one."""

    def uniform(self, key: int, counters: range) -> Tensor:
        """A number in [0, 1) for each counter."""

    def choose_cells(self, grid: Cells, key: int | None) -> Tensor:
        """Ascending: a quarter of the cells and at most as many occupied ones, or with None all."""

    def points_in_cells(self, grid: Cells, chosen: Tensor, keys: Sequence[int]) -> Tensor:
        """(N, 3): a random point in each. There is a key for each axis."""

    def fade_cells(
        self, grid: Cells, chosen: Tensor, densities: Tensor, step: float, decay: float
    ) -> None:
        """Keep the greater of `decay` times each one's thickness, and its density times step."""

    def threshold_cells(self, grid: Cells, share_of_mean: float, highest: float) -> None:
        """Renew the mean, and mark as occupied what is above that share of it or `highest`."""
