"""Splats under DDP: every rank holds them all, and renders its share of each batch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nerfcore.geometry.camera import Float64
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.splat import surface_loss
from nerfcore.methods.splat.densify.base import Shares
from nerfcore.methods.splat.losses import with_halo
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.schedule import active_degree
from nerfcore.methods.splat.step import SplatStep
from nerfcore.parallel.ddp import faults_of_replicas
from nerfcore.parallel.ranks import Ranks

log = logging.getLogger(__name__)

_LEAST_BUCKET_BYTES, _MOST_BUCKETS = 32 << 20, 8  # of the gradient

Wait = Callable[[], None]


class RankShares(Shares):
    """Reductions over the ranks of a job."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def all_reduce_sum(self, values: Float64) -> Float64:
        return np.asarray(self._ranks.gather(values.ravel()).sum(axis=0)).reshape(values.shape)

    def all_reduce_max(self, value: float) -> float:
        return float(self._ranks.gather([value]).max())


class DdpSplatStep(SplatStep):
    """Rank r of G takes the views r, r + G, ... of a batch, and a G-th of each that is left over.

    Of whole views the ranks sum the parameters' gradient. Of a split view they sum the projected
    splats', which is far smaller, and each then takes that through the projection.
    """

    def __init__(
        self, start: Splats, run: SplatMethod, extent: float, kernels: Kernels, ranks: Ranks
    ) -> None:
        super().__init__(start, run, extent, kernels, ranks.clock, RankShares(ranks))
        self._ranks = ranks
        if self._whole_views(run.batch_size):
            self._culler, self._fused = None, False  # the others' views move other splats
        if self._has_own_loss and run.batch_size % ranks.size:
            log.warning(
                "`batch_size: %d` leaves ranks idle, as the loss of `model: %s` takes whole views: "
                "make it a multiple of %d",
                *(run.batch_size, run.model, ranks.size),
            )

    def _whole_views(self, batch_size: int) -> int:
        return batch_size if self._has_own_loss else batch_size - batch_size % self._ranks.size

    def own_steps(self, steps: range) -> Sequence[int]:
        whole = self._whole_views(len(steps))
        return [*steps[self._ranks.rank : whole : self._ranks.size], *steps[whole:]]

    def _backpropagate(self, steps: range, views: Sequence[View]) -> Tensor:
        cameras = self._prepare([view.name for view in views], [view.camera for view in views])
        own = [
            (step, replace(view, camera=camera))
            for step, view, camera in zip(self.own_steps(steps), views, cameras, strict=True)
        ]
        whole = self._whole_views(len(steps))
        first_split = len(own) - (len(steps) - whole)
        losses, waits = self._start_whole(steps, own[:first_split]) if whole else ([], [])
        for step, view in own[first_split:]:
            loss, finish = self._start_split(steps, step, view)
            losses.append(loss)
            for wait in waits:  # only now, so that those sums ran beside this view's rendering
                wait()
            waits = [finish]
        for wait in waits:
            wait()
        return sum(losses[1:], losses[0]) if losses else self.splats.parameters.new_zeros(())

    def _start_whole(
        self, steps: range, views: Sequence[tuple[int, View]]
    ) -> tuple[list[Tensor], list[Wait]]:
        """The views' losses, and the sums over the ranks that are under way."""
        tallies = [*self._densifier.state().values()] if self._densifier.observes(steps) else []
        for tally in [] if self._ranks.leads else tallies:
            tally.zero_()  # so that the sum counts the earlier steps once
        losses, last = [], None
        for step, view in views:
            if last:
                self._project_backward(steps, *last)
            projected = self._project(steps, view.camera)
            self._clock.lap("project")
            rows = range(view.camera.height)
            loss, d_projected = self._render_rows(steps, step, projected, view, rows)
            losses.append(loss)
            last = view.camera, projected, d_projected

        # The last view goes back in buckets, each of which is summed while the next is found.
        parameters, gradient, waits = self.splats.parameters, self._optimizer.gradient, []
        fewest = _LEAST_BUCKET_BYTES // (gradient.shape[1] * gradient.itemsize)
        size = max(fewest, -(-len(gradient) // _MOST_BUCKETS))
        degree = active_degree(self._run, steps.start)
        for bucket in (slice(first, first + size) for first in range(0, len(gradient), size)):
            if last:
                own, (d_own, d_planes) = parameters[bucket], surface_loss.split(last[2][bucket])
                given = own, last[0], degree, d_own, gradient[bucket]
                self._kernels.project_backward(*given, None, self._run.antialiased)
                if d_planes is not None:
                    self._kernels.planes_backward(own, last[0], d_planes, gradient[bucket])
            waits.append(self._ranks.start_sum(gradient[bucket]))
        self._clock.lap("project_backward")
        if last:
            self._tally(steps, *last)
        return losses, [*waits, *map(self._ranks.start_sum, tallies)]

    def _start_split(self, steps: range, step: int, view: View) -> tuple[Tensor, Wait]:
        """Our rows' loss, and what completes the view's backward pass."""
        camera, rows = view.camera, self._ranks.share_of(view.camera.height)
        projected = self._project(steps, camera)
        self._clock.lap("project")
        if rows:
            own = view.cropped(with_halo(rows, camera))
            loss, d_projected = self._render_rows(steps, step, projected, own, rows)
        else:
            loss, d_projected = projected.new_zeros(()), torch.zeros_like(projected)
        wait = self._ranks.start_sum(d_projected)

        def finish() -> None:
            wait()
            self._project_backward(steps, camera, projected, d_projected)

        return loss, finish

    def faults(self) -> list[str]:
        return faults_of_replicas(self._ranks, super().faults(), {"splats": self.splats.parameters})
