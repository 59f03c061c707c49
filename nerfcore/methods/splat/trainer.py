"""The trainers of splats: their start, their views and their file."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.reader import Cache
from nerfcore.cache.transfer import views_on
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.splat.corrections import Corrections
from nerfcore.methods.splat.culling import morton_order
from nerfcore.methods.splat.ddp import DdpSplatStep
from nerfcore.methods.splat.files import save_splats
from nerfcore.methods.splat.grendel.step import Division, GrendelStep
from nerfcore.methods.splat.losses import with_halo
from nerfcore.methods.splat.memory import most_at_the_start
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.start import shared_among_cells, start_of
from nerfcore.methods.splat.step import SplatStep
from nerfcore.methods.splat.surface_loss import SurfaceLoss
from nerfcore.parallel.ranks import Ranks
from nerfcore.store.records import Record
from nerfcore.train.budget import largest_megapixels
from nerfcore.train.trainer import Trainer
from nerfcore.train.views import TrainingViews

log = logging.getLogger(__name__)


class SplatTrainer(Trainer):
    """One rank, or replicas."""

    step: SplatStep

    def __init__(self, cache: Cache, run: SplatMethod, kernels: Kernels, ranks: Ranks) -> None:
        self.steps_per_update = run.batch_size
        self._cache, self._run, self._kernels, self._ranks = cache, run, kernels, ranks
        at_once = -(-run.batch_size // ranks.size) + self.sharded
        # Replicas all load the views that do not go round.
        most = at_once if self.sharded else sum(divmod(run.batch_size, ranks.size))
        self._views = TrainingViews(cache, run, at_once, most)
        fitting = most_at_the_start(run, largest_megapixels(cache), kernels.device)
        self._fitting = float(ranks.gather([fitting]).min())
        self._thinned: dict[str, int] = {}
        # On the host, so that a GPU never holds it twice.
        start = start_of(cache, run, self._within_memory, self._own_part)
        parameters = (
            start.parameters[morton_order(start.means)] if run.morton_order else start.parameters
        )
        self.step = self._new_step(Splats(parameters.to(kernels.device), start.degree))
        self.step.free_photos = self._views.free
        self.step.keep_to(cache.region)
        if run.geometry:
            self.step.surface_loss = SurfaceLoss(cache, run, kernels)
        if cache.coarse:
            self.step.freeze(shared_among_cells(cache, Splats(parameters, start.degree)))
        if run.exposure or run.refine_cameras:
            cameras = {cache.names[view]: cache.cameras[view] for view in cache.training}
            self.step.corrections = Corrections(run, cameras, cache.bounds.depth)
            if cache.coarse:
                self.step.corrections.freeze(cache.coarse["corrections"])

    def handed_on(self) -> Record:
        return {"corrections": own.by_name()} if (own := self.step.corrections) else {}

    def shared_state(self) -> Record:
        corrections = {"corrections": own.state.tolist()} if (own := self.step.corrections) else {}
        return corrections | ({"memory": limits} if (limits := self.step.memory.state()) else {})

    def restore_shared(self, record: Record) -> None:
        if "memory" in record:
            self.step.memory.restore(record["memory"])
        if self.step.corrections:
            self.step.corrections.state = np.array(record["corrections"])

    def _new_step(self, start: Splats) -> SplatStep:
        common = start, self._run, self._cache.bounds.extent, self._kernels
        if self._run.rank_strategy == "ddp":
            return DdpSplatStep(*common, self._ranks)
        return SplatStep(*common, self._ranks.clock)

    def _own_part(self, count: int) -> slice:
        own = self._ranks.share_of(count) if self.sharded else range(count)
        return slice(own.start, own.stop)

    def _within_memory(self, count: int) -> int:
        if count <= self._fitting:
            return count
        kept = int(self._fitting)
        log.warning("the start is thinned from %d splats to the %d that the GPU holds", count, kept)
        self._thinned = {"starting_splats": kept}
        return kept

    def batches(self, schedule: Iterator[range]) -> Generator[Any, None, None]:
        self._views.keep_on(self._kernels.device)
        return self._views.batches(schedule, self.step.own_steps, self._kernels.device)

    def counts(self) -> dict[str, int]:
        count = self.step.count
        return {"splats": count, "parameters": count * layout.columns(self._run.sh_degree)}

    def limits(self) -> dict[str, int]:
        return self._thinned | self.step.limits()

    def describe(self, steps: range) -> str:
        return self._views.names(steps)

    def export(self, path: Path) -> None:
        tensors = self._parts()
        if self._ranks.leads:
            save_splats(path, self.step.count, self._run.sh_degree, tensors, self._run.antialiased)
        for _ in tensors:  # the others' part in sending them
            pass

    def _parts(self) -> Iterator[Tensor]:
        yield self.step.splats.parameters


class GrendelTrainer(SplatTrainer):
    sharded = True
    step: GrendelStep

    def _new_step(self, start: Splats) -> GrendelStep:
        return GrendelStep(start, self._run, self._cache.bounds.extent, self._kernels, self._ranks)

    def batches(self, schedule: Iterator[range]) -> Generator[Any, None, None]:
        # Each rank divides a batch at the same point between updates, and so divides it alike.
        divided = ((steps, self._division(steps)) for steps in schedule)
        # All keep the photos or none does, since a rank that reads ahead also divides ahead.
        if not self._ranks.gather([self._views.keep_on(self._kernels.device)]).all():
            self._views.free()
        for steps, division in self._views.while_kept(divided):
            views = [
                self._views.kept_view(steps, steps[slot]).cropped(rows)
                for slot, rows in self._own_rows(division)
            ]
            yield division, views
        ours, readers = tee(divided)
        # With all in memory, a thread would only take time from the kernels.
        with closing(prefetch(self._read, readers, int(not self._views.sampler.all_fit))) as read:
            for views, (_, division) in zip(
                views_on(self._kernels.device, read), ours, strict=True
            ):
                yield division, views

    def _division(self, steps: range) -> Division:
        views = [self._views.sampler.view_at(step) for step in steps]
        cameras = [
            self._cache.cameras[view].sampled(*self._views.sampling(steps, step))
            for step, view in zip(steps, views, strict=True)
        ]
        return self.step.divide(views, [self._cache.names[view] for view in views], cameras)

    def _own_rows(self, division: Division) -> list[tuple[int, range]]:
        """For each of our pieces, its view's place in the batch and its rows with their halo."""
        pieces = division.of(self._ranks.rank)
        return [(slot, with_halo(rows, division.cameras[slot])) for _, slot, rows in pieces]

    def _read(self, job: tuple[range, Division]) -> list[View]:
        (steps, division), views = job, self._views
        return [
            views.sampler.rows(division.views[slot], rows, *views.sampling(steps, steps[slot]))
            for slot, rows in self._own_rows(division)
        ]

    def tallies(self) -> Record:
        return dict(self.step.tallies)

    def _parts(self) -> Iterator[Tensor]:
        return self.step.shards.streamed(self.step.splats.parameters)
