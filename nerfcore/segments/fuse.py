"""The fuse stage: one model from the segments', in which every place has one owner."""

import logging
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from nerfcore.cache.reader import Cache
from nerfcore.config.budget import auto_keys
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.errors import InputError
from nerfcore.provenance import hardware, provenance
from nerfcore.segments.plan import Plan
from nerfcore.store.atomic import remove
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import TRAINING

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

log = logging.getLogger(__name__)


def fuse(scene: SceneFolder, folder: RunFolder, run: "Method") -> None:
    start = time.perf_counter()
    if run.init_from and not Path(run.init_from).is_file():
        raise InputError(run.init_from, "no such file", "By hand, `init_from` takes a model's path")
    cache = Cache(scene)
    plan = Plan.read(folder.partition, cache, run.partition_settings())
    parts = [folder.segment(number) for number in range(len(plan.cells))]
    records = [_checked(part, number, plan, run) for number, part in enumerate(parts)]
    counts = {"parameters": sum(record["counts"]["parameters"] for record in records)}
    counts |= run.fuse(
        [run.model_file(part) for part in parts], plan, cache, run.model_file(folder)
    )
    for other in set(folder.model_files) - {run.model_file(folder)}:
        remove(other)

    phases: Counter[str] = Counter()
    for record in records:
        phases.update(record["phases"])
    summary = {
        "seconds": sum(record["seconds"] for record in records),
        "resumed_from": None,
        "phases": dict(phases),
        "peak_memory_bytes": max(record["peak_memory_bytes"] for record in records),
        "counts": counts,
        # Each segment found its own numbers for the `auto` keys. These are the largest.
        "settings": run.model_dump(mode="json", exclude={"scenes"})
        | {key: max(record["settings"][key] for record in records) for key in auto_keys(run)},
        "steps": max(record["steps"] for record in records),
        "model_sha256": file_digest(run.model_file(folder)),
        "fusion_seconds": time.perf_counter() - start,
        "segments": records,
        "provenance": provenance(scene, [hardware()], run.source),
    }
    shared = "backend", "world_size", "threads", "cache_digest", "nerfcore"
    TRAINING.write(folder.training, {key: records[0][key] for key in shared} | summary)
    for mark in (folder.restart, folder.restarted):
        remove(mark)
    log.info("fused %d segments: %s", len(parts), counts)


def _checked(part: RunFolder, number: int, plan: Plan, run: "Method") -> Record:
    model, cure = (
        run.model_file(part),
        f"Run the study again, or `nerfcore train --segment {number}`",
    )
    if not (model.is_file() and part.training.is_file()):
        raise InputError(part.root, f"segment {number} is missing: it has not been trained", cure)
    record = TRAINING.read(part.training)
    stale = {
        "it was trained for another cell": record.get("segment")
        != {"number": number, "partition": plan.digest},
        "it was trained with other settings": record.get("identity") != run.training_identity(),
        "the file is not the one that training wrote": record.get("model_sha256")
        != file_digest(model),
    }
    if cause := next((cause for cause, found in stale.items() if found), None):
        raise InputError(model, f"segment {number} is stale: {cause}", cure)
    return record
