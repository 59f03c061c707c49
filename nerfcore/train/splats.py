"""Splats as the loop sees them."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import tee
from pathlib import Path

from nerfcore.cache.reader import Cache
from nerfcore.cache.sampler import ViewSampler
from nerfcore.cache.transfer import views_on
from nerfcore.config.run import SplatRun
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.models import load_splats, save_splats
from nerfcore.schedule import halvings
from nerfcore.splat.fit import SplatFit
from nerfcore.splat.initialize import adopted_splats, starting_splats
from nerfcore.splat.model import Splats
from nerfcore.store.records import Record


class SplatTrainer(SplatFit):
    def __init__(self, cache: Cache, run: SplatRun, kernels: Kernels, clock: Stopwatch) -> None:
        self.steps_per_update = run.batch_size
        self._names = cache.names
        self._sampler = ViewSampler(cache, run.seed, run.batch_size, run.cache_memory_mb << 20)
        if run.init_from:
            start = adopted_splats(run, load_splats(Path(run.init_from), kernels.device))
        else:
            cameras = [cache.cameras[view] for view in cache.training]
            start = starting_splats(run, cache.points, cache.colors, cameras, cache.bounds)
        start = Splats(start.table.to(kernels.device), start.degree)
        super().__init__(start, run, cache.bounds.extent, kernels, clock)

    def identity(self) -> Record:
        return {}

    def batches(self, schedule: Iterator[range]) -> Generator[list[View], None, None]:
        ours, samplers = tee(schedule)
        with closing(self._sampler.batches(samplers)) as batches:
            reduced = (
                [view.reduced(2 ** halvings(self._run, steps.start)) for view in views]
                for steps, views in zip(ours, batches, strict=True)
            )
            yield from views_on(self._kernels.device, reduced)

    def counts(self) -> dict[str, int]:
        return {"splats": len(self.splats), "parameters": self.splats.parameter_count}

    def describe(self, steps: range) -> str:
        return ", ".join(self._names[self._sampler.view_at(step)] for step in steps)

    def export(self, path: Path) -> None:
        save_splats(path, self.splats)
