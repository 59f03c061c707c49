"""A step of Grendel: project the shard, send splats to the pixels, and their gradients back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.rays import Indices
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Timeline
from nerfcore.methods.splat import surface_loss
from nerfcore.methods.splat.budget import state_bytes
from nerfcore.methods.splat.grendel.cuts import Balancer, Piece, SplatSample, bands_of
from nerfcore.methods.splat.grendel.shards import Shards
from nerfcore.methods.splat.losses import with_halo
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.schedule import active_degree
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

    def bands_by_rank(self, ranks: int) -> Indices:
        bands = [0] * ranks
        for rank, slot, rows in self.pieces:
            bands[rank] += len(bands_of(rows, self.cameras[slot]))
        return np.array(bands)


class GrendelStep(SplatStep):
    def __init__(
        self, shard: Splats, run: SplatMethod, extent: float, kernels: Kernels, ranks: Ranks
    ) -> None:
        self.shards = Shards(ranks)
        super().__init__(shard, run, extent, kernels, ranks.clock, self.shards)
        self._ranks, self._timeline = ranks, Timeline(kernels.device)
        self._balancer = Balancer(ranks.size)
        self._culler = None  # the projection culls for itself
        self._fused = run.densify != "mcmc"  # as the backward pass takes the whole batch at once
        self._timed: Division | None = None
        self._tuning = False  # in this step, whose times then say nothing of the views
        self._timings: list[tuple[Piece, SplatSample, Any, Any]] = []
        self.tallies = {"exchange_bytes": 0, "all_gather_bytes": 0}

    def divide(
        self, views: Sequence[int], names: Sequence[str], cameras: Sequence[Camera]
    ) -> Division:
        """Every rank must ask at the same point between updates, or the answers would differ."""
        return Division(views, names, cameras, self._balancer.cut(views, cameras))

    def _backpropagate(self, steps: range, batch: tuple[Division, Sequence[View]]) -> Tensor:
        """The views are those of this rank's pieces, and hold their rows with the halo."""
        (division, views), ranks, lap = batch, self._ranks, self._clock.lap
        parameters, degree = self.splats.parameters, active_degree(self._run, steps.start)
        cameras = self._prepare(division.names, division.cameras)
        pieces = [(slot, with_halo(rows, cameras[slot])) for _, slot, rows in division.pieces]
        rows, listing = self._kernels.project_pieces(
            parameters, cameras, pieces, degree, self._run.antialiased
        )
        listed: list[tuple[Camera, Tensor]] = []  # for each piece, if planes go along
        if surface_loss.is_due(self._run, steps):
            views_of_pieces = (cameras[slot] for slot, _ in pieces)
            listed = list(zip(views_of_pieces, self._kernels.listed(listing), strict=True))
            planes = [self._kernels.planes(parameters, *own) for own in listed]
            rows = torch.cat([rows, torch.cat(planes)], 1)
        lap("project")
        counts = self._share_counts(listing.counts)  # (source, piece)
        owners = np.array([piece.rank for piece in division.pieces])
        sending = np.bincount(owners, counts[ranks.rank], ranks.size).astype(int).tolist()
        arriving = counts[:, owners == ranks.rank]
        receiving = arriving.sum(axis=1).tolist()

        before = ranks.bytes_sent
        rows = ranks.exchange(rows, sending, receiving)  # one name, so that each frees the last
        lap("exchange")
        loss, rows = self._render(steps, division, cameras, views, rows, arriving)
        rows = ranks.exchange(rows, receiving, sending)
        lap("exchange")
        self.tallies["exchange_bytes"] += ranks.bytes_sent - before
        there_and_back = (ranks.size - 1) * len(parameters) + self.shards.total - len(parameters)
        self.tallies["all_gather_bytes"] += len(steps) * there_and_back * _ROW_BYTES

        rows, d_planes = surface_loss.split(rows)
        optimizer, given = self._optimizer, (parameters, listing, rows)
        if d_planes is not None:
            parts = d_planes.split_with_sizes(listing.counts)
            for (camera, indices), own in zip(listed, parts, strict=True):
                self._kernels.planes_backward(parameters, camera, own, optimizer.gradient, indices)
        tally = self._densifier.tally_for(steps)
        if self._is_fused(steps):
            moments, step = (optimizer.first, optimizer.second), optimizer.adam_step(steps)
            self._kernels.project_pieces_update(*given, moments, step, tally)
        else:
            self._kernels.project_pieces_backward(*given, optimizer.gradient, tally)
        lap("project_backward")
        return loss

    def _render(
        self,
        steps: range,
        division: Division,
        cameras: Sequence[Camera],
        views: Sequence[View],
        arrived: Tensor,
        counts: Indices,
    ) -> tuple[Tensor, Tensor]:
        """The loss of our pieces, and the gradient of what arrived: `counts` (source, piece)."""
        pieces, losses, gradients = division.of(self._ranks.rank), [], []
        runs = arrived.split_with_sizes(counts.ravel().tolist())
        self._timed = division if self._run.balance_pixels and not self._tuning else None
        for number, (piece, given) in enumerate(zip(pieces, views, strict=True)):
            projected = arrived if len(pieces) == 1 else torch.cat(runs[number :: len(pieces)])
            sample, start = SplatSample.of(projected), self._timeline.mark()
            view = replace(given, camera=cameras[piece.slot])
            loss, gradient = self._render_rows(
                steps, steps[piece.slot], projected, view, piece.rows
            )
            if self._timed:
                self._timings.append((piece, sample, start, self._timeline.mark()))
            losses.append(loss)
            gradients.append(gradient)
        if len(pieces) <= 1:
            return (losses[0], gradients[0]) if pieces else (arrived.new_zeros(()), arrived)
        by_piece = map(Tensor.split_with_sizes, gradients, counts.T.tolist())
        by_source = [run for own in zip(*by_piece, strict=True) for run in own]
        return torch.stack(losses).sum(), torch.cat(by_source, out=arrived)

    def _share_counts(self, counts: list[int]) -> Indices:
        """The last batch's timings go along with them, and the wish to tune: one collective."""
        timed = self._timed
        bands = timed.bands_by_rank(self._ranks.size) if timed else np.zeros(1, np.int64)
        own = np.concatenate([[self._kernels.tuning_is_due()], counts, *self._band_seconds()])
        first = 1 + len(counts)
        shared = self._ranks.gather(np.append(own, np.zeros(first + bands.max() - len(own))))
        self._tuning = bool(shared[:, 0].any())  # all at once, or each would keep the rest waiting
        self._kernels.allow_tuning(self._tuning)
        if timed:  # the ranks' bands, end to end, are those of the views
            seconds = shared[:, first:][np.arange(bands.max()) < bands[:, None]]
            self._balancer.learn(timed.views, timed.cameras, seconds)
        return shared[:, 1:first].astype(np.int64)

    def _band_seconds(self) -> list[Float64]:
        """Of each of our pieces of the last batch."""
        timings, self._timings = self._timings, []
        cameras = self._timed.cameras if self._timed else []
        return [
            self._timeline.seconds(start, end) * sample.band_shares(cameras[piece.slot], piece.rows)
            for piece, sample, start, end in timings
        ]

    def _after_densification(self) -> None:
        super()._after_densification()
        if not (self._run.redistribute and self.shards.is_uneven):
            return
        even = len(self._ranks.share_of(self.shards.total))
        if self.memory.has_room(even * state_bytes(self._run)):  # beside the old shard
            self.restore(
                {name: self.shards.redistributed(own) for name, own in self.state().items()}
            )
