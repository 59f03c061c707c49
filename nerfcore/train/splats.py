"""Splats as the loop sees them."""

from collections.abc import Generator, Iterator

from nerfcore.cache.reader import Cache
from nerfcore.cache.sampler import ViewSampler
from nerfcore.config.folders import RunFolder
from nerfcore.config.run import SplatRun
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.splat.fit import SplatFit
from nerfcore.splat.initialize import starting_splats
from nerfcore.splat.model import Splats
from nerfcore.store.ply import SplatArrays, write_ply


class SplatTrainer(SplatFit):
    def __init__(self, cache: Cache, run: SplatRun, kernels: Kernels, clock: Stopwatch) -> None:
        self.steps_per_update = run.batch_size
        self._names = cache.names
        self._sampler = ViewSampler(cache, run.seed, run.batch_size, run.cache_memory_mb << 20)
        cameras = [cache.cameras[view] for view in cache.training]
        start = starting_splats(run, cache.points, cache.colors, cameras, cache.bounds)
        start = Splats(start.table.to(kernels.device), start.degree)
        super().__init__(start, run, cache.bounds.extent, kernels, clock)

    def batches(self, schedule: Iterator[range]) -> Generator[list[View], None, None]:
        return self._sampler.batches(schedule)

    def counts(self) -> dict[str, int]:
        return {"splats": len(self.splats)}

    def describe(self, steps: range) -> str:
        return ", ".join(self._names[self._sampler.view_at(step)] for step in steps)

    def export(self, folder: RunFolder) -> None:
        parts = {name: values.cpu().numpy() for name, values in self.splats.parts().items()}
        write_ply(folder.splats, SplatArrays(**parts))
