"""A step of Grendel: project the shard, send splats to the pixels, and their gradients back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Timeline
from nerfcore.methods.splat.grendel.cuts import Balancer, Piece, band_count, band_shares, bands_of
from nerfcore.methods.splat.grendel.shards import Shards
from nerfcore.methods.splat.losses import with_halo
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep
from nerfcore.parallel.ranks import Ranks

_ROW_BYTES = 4 * layout.PROJECTED_COLUMNS


@dataclass(frozen=True, eq=False)
class Division:
    """A batch, and which rank renders which of its rows. It is the same on every rank."""

    views: Sequence[int]
    names: Sequence[str]
    cameras: Sequence[Camera]
    pieces: Sequence[Piece]

    def of(self, rank: int) -> list[Piece]:
        return [piece for piece in self.pieces if piece.rank == rank]


class GrendelStep(SplatStep):
    def __init__(
        self, shard: Splats, run: SplatMethod, extent: float, kernels: Kernels, ranks: Ranks
    ) -> None:
        self.shards = Shards(ranks)
        super().__init__(shard, run, extent, kernels, ranks.clock, self.shards)
        self._ranks, self._timeline = ranks, Timeline(kernels.device)
        self._balancer = Balancer(ranks.size)
        self._timed: Division | None = None
        self._tuning = False  # in this step, whose times then say nothing of the views
        self._timings: list[tuple[Piece, Tensor, Any, Any]] = []
        self.tallies = {"exchange_bytes": 0, "all_gather_bytes": 0}

    def divide(
        self, views: Sequence[int], names: Sequence[str], cameras: Sequence[Camera]
    ) -> Division:
        """Every rank must ask at the same point between updates, or the answers would differ."""
        return Division(views, names, cameras, self._balancer.cut(views, cameras))

    def _backpropagate(self, steps: range, batch: tuple[Division, Sequence[View]]) -> Tensor:
        """The views are those of this rank's pieces, and hold their rows with the halo."""
        (division, views), ranks, lap = batch, self._ranks, self._clock.lap
        parameters = self.splats.parameters
        cameras = self._prepare(division.names, division.cameras)
        projections = [self._project(steps, camera) for camera in cameras]
        lap("project")
        chosen = _chosen(projections, division)
        counts = self._share_counts([len(indices) for indices in chosen])  # (source, piece)
        owners = np.array([piece.rank for piece in division.pieces])
        sending = np.bincount(owners, counts[ranks.rank], ranks.size).astype(int).tolist()
        arriving = counts[:, owners == ranks.rank]
        receiving = arriving.sum(axis=1).tolist()

        packed = parameters.new_empty(sum(sending), layout.PROJECTED_COLUMNS)
        parts = torch.split(packed, counts[ranks.rank].tolist())
        for piece, indices, part in zip(division.pieces, chosen, parts, strict=True):
            torch.index_select(projections[piece.slot], 0, indices, out=part)
        before = ranks.bytes_sent
        arrived = ranks.exchange(packed, sending, receiving)
        lap("exchange")
        loss, d_arrived = self._render(steps, division, views, arrived, arriving)
        d_parts = torch.split(
            ranks.exchange(d_arrived, receiving, sending), counts[ranks.rank].tolist()
        )
        self.tallies["exchange_bytes"] += ranks.bytes_sent - before
        others = (
            (ranks.size - 1) * len(parameters) + self.shards.total - len(parameters)
        )  # there and back
        self.tallies["all_gather_bytes"] += len(steps) * others * _ROW_BYTES

        for slot, (camera, projected) in enumerate(zip(cameras, projections, strict=True)):
            d_projected = torch.zeros_like(projected)
            own = [k for k, piece in enumerate(division.pieces) if piece.slot == slot]
            for k in own:
                _add_at(d_projected, chosen[k], d_parts[k], fresh=k == own[0])
            lap("exchange")
            self._project_backward(steps, division.names[slot], camera, projected, d_projected)
        return loss

    def _render(
        self, steps: range, division: Division, views: Sequence[View], arrived: Tensor, counts: Any
    ) -> tuple[Tensor, Tensor]:
        """The loss of our pieces, and the gradient of what arrived: `counts` (source, piece)."""
        pieces, loss = division.of(self._ranks.rank), arrived.new_zeros(())
        runs = torch.split(arrived, counts.ravel().tolist())
        gradients, timed = [], self._run.balance_pixels and not self._tuning
        for number, (piece, view) in enumerate(zip(pieces, views, strict=True)):
            projected = arrived if len(pieces) == 1 else torch.cat(runs[number :: len(pieces)])
            start = self._timeline.mark()
            share, d_projected = self._render_rows(
                steps, steps[piece.slot], projected, view, piece.rows
            )
            end, loss = self._timeline.mark(), loss + share
            if timed:
                spread = band_shares(projected, view.camera, piece.rows)
                self._timings.append((piece, spread, start, end))
            gradients.append(d_projected)
        self._timed = division if timed else None
        if len(pieces) <= 1:
            return loss, gradients[0] if pieces else arrived
        by_source = [
            torch.split(g, own.tolist()) for g, own in zip(gradients, counts.T, strict=True)
        ]
        return loss, torch.cat([run for runs in zip(*by_source, strict=True) for run in runs])

    def _share_counts(self, counts: list[int]) -> Any:
        """The last batch's timings go along with them, and the wish to tune: one collective."""
        cameras = self._timed.cameras if self._timed else []
        seconds = [np.zeros(band_count(camera)) for camera in cameras]
        for piece, spread, start, end in self._timings:
            bands = bands_of(piece.rows, cameras[piece.slot])
            seconds[piece.slot][bands] = spread.cpu().numpy() * self._timeline.seconds(start, end)
        self._timings.clear()
        due = [self._kernels.tuning_is_due()]
        wishes, shared = np.hsplit(self._ranks.gather(np.concatenate([due, counts, *seconds])), [1])
        self._tuning = bool(wishes.any())  # all at once, or each would keep the others waiting
        self._kernels.allow_tuning(self._tuning)
        if self._timed:
            for view, camera, own in zip(
                self._timed.views,
                cameras,
                _runs(shared.sum(axis=0)[len(counts) :], seconds),
                strict=True,
            ):
                self._balancer.learn(view, camera, own)
        return shared[:, : len(counts)].astype(int)

    def _after_densification(self) -> None:
        super()._after_densification()
        if self._run.redistribute and self.shards.is_uneven:
            self.restore(
                {name: self.shards.redistributed(own) for name, own in self.state().items()}
            )


def _chosen(projections: list[Tensor], division: Division) -> list[Tensor]:
    """For each piece, the indices of the splats that overlap it or its halo."""
    masks = []
    for piece in division.pieces:
        projected, rows = (
            projections[piece.slot],
            with_halo(piece.rows, division.cameras[piece.slot]),
        )
        y, radius = projected[:, layout.CENTER][:, 1], projected[:, layout.RADII][:, 1]
        mask = radius > 0
        if rows.start > 0:
            mask &= y + radius > rows.start
        if rows.stop < division.cameras[piece.slot].height:
            mask &= y - radius < rows.stop
        masks.append(mask)
    if projections[0].device.type == "cpu":
        return [torch.from_numpy(np.flatnonzero(mask.numpy())) for mask in masks]  # far quicker
    stacked = torch.stack(masks)  # so that the host waits twice, and not once for each
    return list(torch.split(stacked.nonzero()[:, 1].contiguous(), stacked.sum(1).tolist()))


def _add_at(total: Tensor, indices: Tensor, values: Tensor, fresh: bool) -> None:
    """`indices` are distinct. On a CPU, index_add_ would go row by row through the dispatcher."""
    total.index_copy_(0, indices, values if fresh else values + total.index_select(0, indices))


def _runs(values: Float64, like: list[Float64]) -> Iterator[Float64]:
    return iter(np.split(values, np.cumsum([len(part) for part in like])[:-1]))
