"""Rays through pixels, in a field's coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.geometry.space import Space

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class _Rows:
    """One float32 table with a row for each ray, so that it is sliced or moved in one operation."""

    table: Tensor

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.table[rows])

    def to(self, device: torch.device) -> Self:
        return type(self)(self.table.to(device))


class Rays(_Rows):
    COLUMNS = 7

    @property
    def origins(self) -> Tensor:
        return self.table[:, :3]

    @property
    def directions(self) -> Tensor:
        """Of unit length."""
        return self.table[:, 3:6]

    @property
    def times(self) -> Tensor:
        return self.table[:, 6]


@dataclass(frozen=True, eq=False)
class RayBlock(_Rows):
    """Rays to train on, drawn independently of each other: any prefix is a fair batch."""

    share: range | None = None  # their places in the whole block, if other ranks have the rest

    @property
    def whole(self) -> int:
        """The number of rays on all ranks."""
        return len(self) if self.share is None else self.share.stop

    def first(self, count: int) -> "RayBlock":
        """Our part of so many of the whole block's rays."""
        share = range(len(self)) if self.share is None else self.share
        share = range(share.start, min(share.stop, count), share.step)
        return RayBlock(self.table[: len(share)], share)

    @property
    def rays(self) -> Rays:
        return Rays(self.table[:, : Rays.COLUMNS].contiguous())

    @property
    def colors(self) -> Tensor:
        """The pixels, over the backgrounds."""
        return self.table[:, 7:10]

    @property
    def backgrounds(self) -> Tensor:
        return self.table[:, 10:13]

    @property
    def jitter(self) -> Tensor:
        return self.table[:, 13]

    @property
    def log_ranges(self) -> Tensor:
        """(R, 2): the surface lies between these distances. (R, 0) if nothing is known."""
        return self.table[:, 14:16]


class RayCaster:
    def __init__(self, cameras: Sequence[Camera], space: Space) -> None:
        self._cameras = cameras
        # For each camera: its origin, the direction at pixel (0, 0), its time, and how the
        # direction changes with the column and the row. Recentred before it becomes float32.
        self._table = np.array(
            [
                [
                    *(c.center - space.center) / space.radius,
                    *c.rotation.T @ ((0.5 - c.cx) / c.fx, (0.5 - c.cy) / c.fy, 1),
                    c.time or 0,
                    *c.rotation[0] / c.fx,
                    *c.rotation[1] / c.fy,
                ]
                for c in cameras
            ],
            np.float32,
        ).T.copy()

    def table(self, views: Sequence[int]) -> NDArray[np.float32]:
        """A row for each view: what its rays are cast from, and then its width and height."""
        sizes = [(self._cameras[view].width, self._cameras[view].height) for view in views]
        return np.ascontiguousarray(np.hstack([self._table.T[list(views)], sizes]), np.float32)

    def columns(self, views: Indices, x: Indices, y: Indices) -> NDArray[np.float32]:
        """The transposed table of `Rays`, for these pixels."""
        table = self._table.take(views, axis=1)
        directions = table[3:6]
        directions += table[7:10] * x.astype(np.float32) + table[10:] * y.astype(np.float32)
        directions /= np.sqrt(np.square(directions).sum(axis=0))
        return table[: Rays.COLUMNS]

    def whole_view(self, view: int) -> Rays:
        """Row by row."""
        camera = self._cameras[view]
        y, x = np.divmod(np.arange(camera.height * camera.width), camera.width)
        return Rays(torch.from_numpy(self.columns(np.full_like(x, view), x, y).T.copy()))
