"""Finding the splats that a view may see without looking at the others."""

import weakref

import numpy as np
import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels.layout import LOG_SCALE, MEAN

_SIZE = 128
_REACH = 3.35  # standard deviations, beyond which even an opaque splat is too faint to draw
_SLACK_PIXELS = 3  # for dilation and rounding
_WORTHWHILE = 0.6  # at most, the share of clusters in view
_PAUSE = 100  # updates, after one at which culling did not pay
_BITS = 16  # of a coordinate, in the order along which clusters are cut


class Clusters:
    """Boxes around groups of nearby splats. They never hide a splat, so they change no result."""

    def __init__(self) -> None:
        self._table: weakref.ref[Tensor] | None = None  # weak, so that a replaced one is freed
        self._pause = 0
        self._members = self._boxes = self._touched = torch.empty(0)

    def in_view(self, table: Tensor, cameras: list[Camera]) -> Tensor | None:
        """Rows in ascending order, or None for all. No others may change before the next call."""
        self._pause -= 1
        if self._pause > 0 or len(table) < 8 * _SIZE:
            return None
        # In float64, since a GPU may multiply float32 matrices with only 10 bits.
        planes = torch.from_numpy(np.stack(list(map(_planes, cameras)))).to(table.device)
        if self._table and table is self._table():
            self._boxes[self._touched] = _boxes(table, self._members[self._touched])
        elif _seen(planes, _boxes(table, _sample(table)[:, None])).float().mean() > _WORTHWHILE:
            self._table, self._pause = None, _PAUSE  # without the cost of grouping
            return None
        else:
            self._table, self._members = weakref.ref(table), _grouped(table)
            self._boxes = _boxes(table, self._members)
        seen = _seen(planes, self._boxes)
        self._touched = seen.nonzero()[:, 0]
        if len(self._touched) > _WORTHWHILE * len(seen):
            self._table, self._pause = None, _PAUSE
            return None
        rows = self._members[self._touched].flatten()
        rows = rows[: len(rows) - int(seen[-1]) * (-len(table) % _SIZE)]
        is_cpu = rows.device.type == "cpu"  # where numpy sorts far faster
        return (
            torch.from_numpy(np.sort(rows.int().numpy())).long() if is_cpu else rows.sort().values
        )


def _seen(planes: Tensor, boxes: Tensor) -> Tensor:
    return ((planes @ boxes.T.double()).amin(1) < 0).logical_not().any(0)  # NaN counts as seen


def _sample(table: Tensor) -> Tensor:
    return torch.arange(0, len(table), len(table) // 4096 + 1, device=table.device)


def _grouped(table: Tensor) -> Tensor:
    """(clusters, _SIZE), along a Morton curve. The last cluster repeats its last row."""
    means, sizes = table[:, MEAN], table[:, LOG_SCALE].amax(1)
    sample = _sample(table)
    middle = means[sample].median(0).values
    spread = (means[sample] - middle).abs().amax(1).median().clamp(min=1e-20)
    # Squeezed, so that far strays do not take all the cells.
    cells = (((means - middle) / spread).asinh() / 20 + 0.5).nan_to_num().clamp(0, 1)
    cells = (cells * (2**_BITS - 1)).long()
    for shift, mask in (
        (16, 0xFF0000FF),
        (8, 0xF00F00F00F),
        (4, 0xC30C30C30C3),
        (2, 0x249249249249),
    ):
        cells = (cells | cells << shift) & mask
    # A large splat would blow up the box of any cluster that it joined.
    rank = ((sizes - sizes[sample].median()) / 2).nan_to_num().clamp(0, 7).long()
    order = (rank << 3 * _BITS | cells[:, 0] << 2 | cells[:, 1] << 1 | cells[:, 2]).argsort()
    return torch.cat([order, order[-1:].expand(-len(table) % _SIZE)]).view(-1, _SIZE)


def _boxes(table: Tensor, members: Tensor) -> Tensor:
    """(clusters, 8): the centre, the half sides, the largest scale, and 1."""
    rows = table.view(-1, 16).index_select(0, members.T.flatten() * (table.shape[1] // 16))
    rows = rows.view(*members.T.shape, 16)
    low, high = rows.amin(0)[:, MEAN], rows.amax(0)
    largest = high[:, LOG_SCALE].amax(1, keepdim=True).exp()
    # A little wider, for the rounding of float32.
    half = (high[:, MEAN] - low) / 2 + 1e-5 * (low.abs() + high[:, MEAN].abs())
    return torch.cat([(low + high[:, MEAN]) / 2, half, largest, torch.ones_like(largest)], 1)


def _planes(camera: Camera) -> Float64:
    """(5, 8). A box that holds a splat in view has no negative product with any."""
    normals, reaches = [(0.0, 0.0, 1.0)], [0.0]
    sides = (camera.fx, camera.cx, camera.width), (camera.fy, camera.cy, camera.height)
    for axis, (focal, middle, size) in enumerate(sides):
        for sign, room in ((1, middle), (-1, size - middle)):
            normals.append((sign * (axis == 0), sign * (axis == 1), (room + _SLACK_PIXELS) / focal))
            reaches.append(_REACH * float(np.hypot(1, 1.3 * size / 2 / focal)))  # as projected
    in_world = np.array(normals) @ camera.rotation
    return np.column_stack([in_world, abs(in_world), reaches, normals @ camera.translation])
