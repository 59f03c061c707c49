"""Settling a run's `auto` keys when its training starts."""

import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from nerfcore.cache.reader import Cache
from nerfcore.config.budget import Coverage
from nerfcore.config.memory import host_memory
from nerfcore.geometry.coverage import measure_coverage
from nerfcore.kernels.capacity import capacity
from nerfcore.store.records import Record

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

log = logging.getLogger(__name__)

_MODEL_SHARE = 0.75  # of the memory that is left beside the process and its pixels
_PROCESS_BYTES = 600 << 20


@dataclass(frozen=True)
class Budget:
    numbers: dict[str, int]  # of the `auto` keys
    coverage: Record
    memory_bytes: int  # that the model could take


def budget_for(cache: Cache, run: "Method", device: torch.device) -> Budget:
    cameras = [cache.cameras[view] for view in cache.training]
    coverage = measure_coverage(cameras, cache.points, cache.bounds, cache.has_alpha, cache.region)
    inherited: dict[str, int] = {}
    if run.init_from:
        coverage, inherited = run.adapt_to_start(cache, coverage)
    coverage, memory = cache.budgeted(coverage), _model_memory(cache, run, device)
    return Budget(run.budget(coverage, memory) | inherited, asdict(coverage), memory)


def report_budget(found: Budget, run: "Method", checkpoints: Path | None) -> None:
    """`run` is as it was given. `checkpoints` is their folder, if the budget comes from one."""
    coverage, numbers = Coverage(**found.coverage), found.numbers
    shown = dict.fromkeys(key for key in ("steps", "max_gaussians") if hasattr(run, key)) | numbers
    log.info(
        "budget%s: %s; for %d views with %.1f million pixels, a surface of %.2f million, "
        "%s points, and %.1f GB for the model",
        " that this run began with" * bool(checkpoints),
        ", ".join(
            f"{key} {numbers[key]:,}" if key in numbers else f"{key} {getattr(run, key):,} (given)"
            for key in shown
        ),
        coverage.views,
        coverage.pixels / 1e6,
        coverage.distinct_pixels / 1e6,
        f"{coverage.start or coverage.points:,}",
        found.memory_bytes / 1e9,
    )
    run.check_budget(numbers, coverage, checkpoints)


def largest_megapixels(cache: Cache) -> float:
    cameras = (cache.cameras[view] for view in cache.training)
    return 1e-6 * max(camera.width * camera.height for camera in cameras)


def warn_of_a_small_gpu(cache: Cache, run: "Method", device: torch.device) -> None:
    """At the start, since the memory may not run out for hours."""
    if (needed := run.gpu_memory_bytes(largest_megapixels(cache))) > (card := capacity(device)):
        log.warning(
            "this run may need %.1f GB on each GPU, and this one has %.1f", needed / 1e9, card / 1e9
        )


def _model_memory(cache: Cache, run: "Method", device: torch.device) -> int:
    """Of the total and not of what is free, so that other work on the machine changes nothing."""
    pixels = min(sum(map(cache.view_bytes, cache.training)), run.cache_memory_mb << 20)
    room = host_memory() // _local_ranks(run) - pixels - _PROCESS_BYTES
    if device.type == "cuda":  # the host holds only the checkpoint's copy
        room = min(2 * room, torch.cuda.get_device_properties(device).total_memory)
    shards = run.world_size if run.rank_strategy == "grendel" else 1
    return max(0, int(_MODEL_SHARE * room) * shards)


def _local_ranks(run: "Method") -> int:
    """Without a cluster, one machine runs every node's ranks."""
    return run.ranks_per_node if "SLURM_JOB_ID" in os.environ else run.world_size
