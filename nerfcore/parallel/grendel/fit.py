"""A step of Grendel: project the shard, send splats to the pixels, and their gradients back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcore.config.run import SplatRun
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Timeline
from nerfcore.parallel.grendel.cuts import Balancer, Piece, band_count, band_shares, bands_of
from nerfcore.parallel.grendel.shards import Shards
from nerfcore.parallel.ranks import Ranks
from nerfcore.splat.fit import SplatFit, with_halo
from nerfcore.splat.model import Splats
from nerfcore.splat.schedule import active_degree

_ROW_BYTES = 4 * layout.SCREEN_COLUMNS


@dataclass(frozen=True, eq=False)
class Division:
    """A batch, and who draws which of its rows. It is the same on every rank."""

    views: Sequence[int]
    names: Sequence[str]
    cameras: Sequence[Camera]
    pieces: Sequence[Piece]

    def of(self, rank: int) -> list[Piece]:
        return [piece for piece in self.pieces if piece.rank == rank]


class GrendelFit(SplatFit):
    def __init__(
        self, shard: Splats, run: SplatRun, extent: float, kernels: Kernels, ranks: Ranks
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
        table, degree = self.splats.table, active_degree(self._run, steps.start)
        cameras = list(map(self._as_fitted, division.names, division.cameras))
        self._cull(cameras)
        screens = [self._kernels.project(table, camera, degree, self._rows) for camera in cameras]
        lap("project")
        chosen = _chosen(screens, division)
        counts = self._share_counts([len(rows) for rows in chosen])  # (source, piece)
        owners = np.array([piece.rank for piece in division.pieces])
        sending = np.bincount(owners, counts[ranks.rank], ranks.size).astype(int).tolist()
        arriving = counts[:, owners == ranks.rank]
        receiving = arriving.sum(axis=1).tolist()

        packed = table.new_empty(sum(sending), layout.SCREEN_COLUMNS)
        parts = torch.split(packed, counts[ranks.rank].tolist())
        for piece, rows, part in zip(division.pieces, chosen, parts, strict=True):
            torch.index_select(screens[piece.slot], 0, rows, out=part)
        before = ranks.bytes_sent
        arrived = ranks.exchange(packed, sending, receiving)
        lap("exchange")
        loss, d_arrived = self._draw(steps, division, views, arrived, arriving)
        d_parts = torch.split(
            ranks.exchange(d_arrived, receiving, sending), counts[ranks.rank].tolist()
        )
        self.tallies["exchange_bytes"] += ranks.bytes_sent - before
        others = (ranks.size - 1) * len(table) + self.shards.total - len(table)  # there and back
        self.tallies["all_gather_bytes"] += len(steps) * others * _ROW_BYTES

        for slot, (camera, screen) in enumerate(zip(cameras, screens, strict=True)):
            d_screen = torch.zeros_like(screen)
            own = [k for k, piece in enumerate(division.pieces) if piece.slot == slot]
            for k in own:
                _add_rows(d_screen, chosen[k], d_parts[k], fresh=k == own[0])
            lap("exchange")
            self._project_backward(steps, division.names[slot], camera, screen, d_screen)
        return loss

    def _draw(
        self, steps: range, division: Division, views: Sequence[View], arrived: Tensor, counts: Any
    ) -> tuple[Tensor, Tensor]:
        """The loss of our pieces, and the gradient of what arrived: `counts` (source, piece)."""
        pieces, loss = division.of(self._ranks.rank), arrived.new_zeros(())
        runs = torch.split(arrived, counts.ravel().tolist())
        gradients, timed = [], self._run.balance_pixels and not self._tuning
        for number, (piece, view) in enumerate(zip(pieces, views, strict=True)):
            screen = arrived if len(pieces) == 1 else torch.cat(runs[number :: len(pieces)])
            start = self._timeline.mark()
            share, d_screen = self._draw_rows(steps, steps[piece.slot], screen, view, piece.rows)
            end, loss = self._timeline.mark(), loss + share
            if timed:
                spread = band_shares(screen, view.camera, piece.rows)
                self._timings.append((piece, spread, start, end))
            gradients.append(d_screen)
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
        if self._run.redistribute and self.shards.lopsided:
            self.restore({name: self.shards.evened(rows) for name, rows in self.state().items()})


def _chosen(screens: list[Tensor], division: Division) -> list[Tensor]:
    """For each piece, the rows of the splats that reach into it or its halo."""
    masks = []
    for piece in division.pieces:
        screen, rows = screens[piece.slot], with_halo(piece.rows, division.cameras[piece.slot])
        y, reach = screen[:, layout.CENTER][:, 1], screen[:, layout.REACH][:, 1]
        mask = reach > 0
        if rows.start > 0:
            mask &= y + reach > rows.start
        if rows.stop < division.cameras[piece.slot].height:
            mask &= y - reach < rows.stop
        masks.append(mask)
    if screens[0].device.type == "cpu":
        return [torch.from_numpy(np.flatnonzero(mask.numpy())) for mask in masks]  # far quicker
    stacked = torch.stack(masks)  # so that the host waits twice, and not once for each
    return list(torch.split(stacked.nonzero()[:, 1].contiguous(), stacked.sum(1).tolist()))


def _add_rows(table: Tensor, rows: Tensor, values: Tensor, fresh: bool) -> None:
    """`rows` are distinct. On a CPU, index_add_ would go row by row through the dispatcher."""
    table.index_copy_(0, rows, values if fresh else values + table.index_select(0, rows))


def _runs(values: Float64, like: list[Float64]) -> Iterator[Float64]:
    return iter(np.split(values, np.cumsum([len(part) for part in like])[:-1]))
