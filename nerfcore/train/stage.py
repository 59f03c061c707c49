"""The train stage: from a scene's cache to a saved model."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.config.fields import FieldRun
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.config.run import Run, SplatRun
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.store.atomic import remove
from nerfcore.store.checkpoints import Checkpoints
from nerfcore.store.records import file_digest
from nerfcore.store.results import TRAINING
from nerfcore.train.fields import FieldTrainer
from nerfcore.train.loop import Loop, Trainer, Watcher
from nerfcore.train.monitors import GpuLoad, profiler_trace, tensorboard_log
from nerfcore.train.process import (
    explained_gpu_memory,
    keep_freed_memory,
    peak_gpu_memory_bytes,
    stop_requests,
)
from nerfcore.train.splats import SplatTrainer

log = logging.getLogger(__name__)


@explained_gpu_memory()
def train(
    scene: SceneFolder, folder: RunFolder, run: Run, threads: int, report: Watcher = lambda _: None
) -> None:
    keep_freed_memory()
    kernels = load_kernels(run.device, threads, run.gradient_accumulation, run.balancing_threshold)
    cache, clock = Cache(scene), Stopwatch(kernels.device)
    trainer = _trainer(cache, run, kernels, clock)
    identity = {"run": run.identity(), "cache": cache.digest, **trainer.identity()}
    if run.init_from:
        identity["run"]["init_from"] = file_digest(Path(run.init_from))
    checkpoints = Checkpoints(folder.checkpoints, identity)
    checkpoint = checkpoints.load_newest()
    if checkpoint and checkpoint.step == run.steps and _unwatched(run, folder):
        log.info("training again, as the finished run left no TensorBoard log or no trace")
        checkpoint = None
    if checkpoint is None:
        remove(folder.tensorboard)
        remove(folder.trace)
    loop = Loop(trainer, run, checkpoints, clock, checkpoint)
    del checkpoint  # or its tensors would outlive the next densification

    gpu = GpuLoad(kernels.device)
    with ExitStack() as stack:
        watchers, first = [report, gpu.watch], loop.resumed_from or 0
        if run.tensorboard:
            watchers.append(stack.enter_context(tensorboard_log(folder.tensorboard, first)))
        if run.profile:
            watchers.append(stack.enter_context(profiler_trace(folder.trace, first, run.steps)))
        loop.train(stack.enter_context(stop_requests()), watchers)

    phases = clock.phases
    for stale in {folder.splats, folder.field} - {folder.model(run.model)}:
        remove(stale)
    trainer.export(folder.model(run.model))
    record = {
        "steps": run.steps,
        "seconds": sum(phases.values()),
        "resumed_from": loop.resumed_from,
        "backend": kernels.name,
        "world_size": 1,
        "threads": threads,
        "phases": phases,
        "peak_memory_bytes": loop.peak_memory_bytes,
        "peak_gpu_memory_bytes": peak_gpu_memory_bytes(kernels.device),
        "gpu_utilization": gpu.mean,
        "gradient_accumulation": kernels.accumulation(),
        "counts": trainer.counts(),
        "settings": run.model_dump(mode="json", exclude={"scenes"}),
        "cache_digest": cache.digest,
        "nerfcore": nerfcore.__version__,
    }
    TRAINING.write(folder.training, record)
    log.info("trained for %d steps in %.1f s", run.steps, record["seconds"])


def _unwatched(run: Run, folder: RunFolder) -> bool:
    wanted = {folder.tensorboard: run.tensorboard, folder.trace: run.profile}
    return any(asked and not path.exists() for path, asked in wanted.items())


def _trainer(cache: Cache, run: Run, kernels: Kernels, clock: Stopwatch) -> Trainer[Any]:
    if isinstance(run, SplatRun):
        return SplatTrainer(cache, run, kernels, clock)
    assert isinstance(run, FieldRun)
    return FieldTrainer(cache, run, kernels, clock)
