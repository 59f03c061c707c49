"""The memory and time that a run will need. They err upwards, and a retry raises them further."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nerfcore.config.budget import Coverage, budget, splat_bytes
from nerfcore.config.run import Run, SplatRun
from nerfcore.methods.field.settings import FieldRun, HashGridKeys, MlpKeys, VoxelRun

# A parameter is held as a value, a gradient and two moments, and copied when the model grows.
_COPIES = 6
_PROCESS_MB = {False: 1000, True: 4000}  # by whether CUDA is loaded
# Seconds a step. A CPU's are twice what two cores take; a GPU's are those of published trainers.
_SECONDS_PER_MEGAPIXEL = {False: 0.25, True: 0.01}
_SECONDS_PER_MILLION_SPLATS = {False: 0.4, True: 0.015}
_SECONDS_PER_MILLION_SAMPLES = {False: 2.0, True: 0.1}
_START_MINUTES = 10


@dataclass(frozen=True)
class Estimate:
    run: Run
    views: int
    max_size: int
    on_gpu: bool

    @classmethod
    def of(cls, run: Run, coverage: Coverage, on_gpu: bool) -> Self:
        """With the numbers that its `auto` keys will get."""
        sized = run.model_copy(update=budget(run, coverage.share(run.segments)))
        return cls(sized, coverage.views, coverage.longest_side, on_gpu)

    @property
    def _megapixels(self) -> float:
        return 0.75e-6 * self.max_size**2

    @property
    def _process_mb(self) -> int:
        """With the buffers of one view."""
        return _PROCESS_MB[self.on_gpu] + round(150 * self._megapixels)

    def training_mb(self) -> int:
        """On each node. A model on a GPU passes through the host's memory to its checkpoints."""
        run = self.run
        pixels = min(run.cache_memory_mb, round(5 * self.views * self._megapixels))
        model = model_mb(run) // (run.world_size if run.rank_strategy == "grendel" else 1)
        return run.ranks_per_node * (self._process_mb + pixels + model)

    def training_minutes(self) -> int:
        run, gpu, seconds = self.run, self.on_gpu, 0.0
        if isinstance(run, SplatRun):
            seconds = _SECONDS_PER_MEGAPIXEL[gpu] * self._megapixels
            seconds += _SECONDS_PER_MILLION_SPLATS[gpu] * 1e-6 * run.max_gaussians
        if isinstance(run, FieldRun):
            cost = 1 + run.mlp_depth * run.mlp_width**2 / 20_000 if isinstance(run, MlpKeys) else 1
            seconds = _SECONDS_PER_MILLION_SAMPLES[gpu] * 1e-6 * run.target_samples * cost
        speedup: float = run.world_size**0.7
        return _START_MINUTES + round(run.steps * seconds / 60 / speedup)

    def evaluation_mb(self) -> int:
        return 500 + self._process_mb + model_mb(self.run) // 2

    def evaluation_minutes(self) -> int:
        seconds = (2 if self.on_gpu or isinstance(self.run, SplatRun) else 30) * self._megapixels
        return _START_MINUTES + round(self.views / 8 * (1 + seconds) / 60)

    def fusion_mb(self) -> int:
        return 1500 + self.run.segments * model_mb(self.run) // 6


def splats_in(model: Path) -> int:
    """By a PLY's header. 0 for any other file, and for one that is yet to be made."""
    with suppress(OSError), model.open("rb") as file:
        if found := re.search(rb"^element vertex (\d+)", file.read(4096), re.MULTILINE):
            return int(found[1])
    return 0


def model_mb(run: Run) -> int:
    size = 0
    if isinstance(run, SplatRun):
        size += splat_bytes(run) * run.max_gaussians * 3 // 2  # training budgets with 3/4 of it
    if isinstance(run, FieldRun):
        size += 2000 * run.target_samples + 50 * run.grid_resolution**3
    if isinstance(run, HashGridKeys):
        size += _COPIES * 8 * run.hash_levels * 2**run.hash_log2_size
    if isinstance(run, MlpKeys) and isinstance(run, FieldRun):
        size += 8 * run.target_samples * run.mlp_width * (run.mlp_depth + 3)
    if isinstance(run, VoxelRun):
        start = (run.voxel_resolution >> run.progressive_resolution) ** 3
        size += _COPIES * 128 * max(start, run.voxel_resolution**3 // 8)
    return size >> 20
