"""The memory and time that a run will need. They err upwards, and a retry raises them further."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

_PROCESS_MB = {False: 1000, True: 4000}  # by whether CUDA is loaded
_START_MINUTES = 10


@dataclass(frozen=True)
class Estimate:
    run: "Method"  # with numbers for its `auto` keys
    views: int
    max_size: int
    on_gpu: bool

    @property
    def _megapixels(self) -> float:
        return 0.75e-6 * self.max_size**2

    @property
    def _process_mb(self) -> int:
        """With the buffers of one view."""
        return _PROCESS_MB[self.on_gpu] + round(150 * self._megapixels)

    @property
    def _model_mb(self) -> int:
        return self.run.memory_bytes() >> 20

    @property
    def _pixels_mb(self) -> int:
        return min(self.run.cache_memory_mb, round(5 * self.views * self._megapixels))

    def room_for_the_model(self, job_bytes: int) -> int:
        """What `Method.memory_bytes` may be, for `training_mb` to stay within a node's memory."""
        run = self.run
        room = job_bytes // run.ranks_per_node - ((self._process_mb + self._pixels_mb) << 20)
        return room * (run.world_size if run.rank_strategy == "grendel" else 1)

    def training_mb(self) -> int:
        """On each node."""
        run = self.run
        model = self._model_mb // (run.world_size if run.rank_strategy == "grendel" else 1)
        if self.on_gpu:  # the host holds only its checkpoints' copies
            model //= 2
        return run.ranks_per_node * (self._process_mb + self._pixels_mb + model)

    def training_gpu_mb(self) -> int:
        """On each rank's GPU, or 0 without one."""
        return self.run.gpu_memory_bytes(self._megapixels) >> 20 if self.on_gpu else 0

    def training_minutes(self) -> int:
        seconds = self.run.steps * self.run.step_seconds(self._megapixels, self.on_gpu)
        speedup: float = self.run.world_size**0.7
        return _START_MINUTES + round(seconds / 60 / speedup)

    def coarse_minutes(self) -> int:
        coarse = self.run.as_coarse(self.run.segments, self.views)
        return replace(self, run=coarse).training_minutes()

    def training_gpus(self) -> int:
        """For each rank."""
        return int(self.run.device != "cpu")

    def evaluation_mb(self) -> int:
        return 500 + self._process_mb + self._model_mb // 2

    def evaluation_minutes(self) -> int:
        seconds = self.run.render_seconds(self.on_gpu) * self._megapixels
        return _START_MINUTES + round(self.views / 8 * (1 + seconds) / 60)

    def fusion_mb(self) -> int:
        """Splats are fused one segment at a time. Any other model may be held whole."""
        return 1500 + (1 if self.run.is_point_based else self.run.segments) * self._model_mb // 6

    def product_mb(self) -> int:
        return 1000 + self.evaluation_mb()

    def product_minutes(self) -> int:
        """Each view's depth is rendered, and then fused."""
        seconds = (self.run.render_seconds(self.on_gpu) + 10) * self._megapixels
        return _START_MINUTES + round(self.views * seconds / 60)

    def lod_minutes(self) -> int:
        return _START_MINUTES + self.run.segments * self._model_mb // 500
