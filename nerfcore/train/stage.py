"""The train stage: from a scene's cache to a saved model."""

import logging
from collections.abc import Callable

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.config.run import SplatRun
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.store.checkpoints import Checkpoints
from nerfcore.store.results import TRAINING
from nerfcore.train.loop import Loop, Progress
from nerfcore.train.process import keep_freed_memory, stop_requests
from nerfcore.train.splats import SplatTrainer

log = logging.getLogger(__name__)


def train(
    scene: SceneFolder,
    folder: RunFolder,
    run: SplatRun,
    threads: int,
    report: Callable[[Progress], None] = lambda _: None,
) -> None:
    keep_freed_memory()
    kernels = load_kernels(run.device, threads)
    cache = Cache(scene)
    clock = Stopwatch()
    trainer = SplatTrainer(cache, run, kernels, clock)
    checkpoints = Checkpoints(folder.checkpoints, {"run": run.identity(), "cache": cache.digest})
    with stop_requests() as stop:
        outcome = Loop(run, checkpoints, clock, report).train(trainer, stop)

    seconds = sum(outcome.phases.values())
    trainer.export(folder)
    record = {
        "steps": run.steps,
        "seconds": seconds,
        "resumed_from": outcome.resumed_from,
        "backend": kernels.name,
        "world_size": 1,
        "threads": threads,
        "phases": outcome.phases,
        "peak_memory_bytes": outcome.peak_memory_bytes,
        "counts": trainer.counts(),
        "settings": run.model_dump(mode="json", exclude={"scenes"}),
        "cache_digest": cache.digest,
        "nerfcore": nerfcore.__version__,
    }
    TRAINING.write(folder.training, record)
    log.info("trained for %d steps in %.1f s", run.steps, seconds)
