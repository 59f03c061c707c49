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
from nerfcore.segments.coarse import Coarse, job_of, why_stale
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
    coarse = Coarse.read(folder, plan, run) if run.coarse_steps else None
    records = [_checked(part, job_of(n, plan, coarse), run) for n, part in enumerate(parts)]
    # The corrections of each photo stay in the coarse stage's own record.
    first = [{k: v for k, v in coarse.record.items() if k != "corrections"}] if coarse else []
    jobs = first + records
    counts = {"parameters": sum(record["counts"]["parameters"] for record in records)}
    counts |= run.fuse(
        [run.model_file(part) for part in parts], plan, cache, run.model_file(folder)
    )
    for other in set(folder.model_files) - {run.model_file(folder)}:
        remove(other)

    phases: Counter[str] = Counter()
    for record in jobs:
        phases.update(record["phases"])
    summary = {
        "seconds": sum(record["seconds"] for record in jobs),
        "resumed_from": None,
        "phases": dict(phases),
        "peak_memory_bytes": max(record["peak_memory_bytes"] for record in jobs),
        "counts": counts,
        # Each segment found its own numbers for the `auto` keys. These are the largest.
        "settings": run.model_dump(mode="json", exclude={"scenes"})
        | {key: max(record["settings"][key] for record in records) for key in auto_keys(run)}
        | {"segments": len(parts), "coarse_steps": coarse.record["steps"] if coarse else 0},
        "steps": max(record["steps"] for record in records),
        "model_sha256": file_digest(run.model_file(folder)),
        "fusion_seconds": time.perf_counter() - start,
        "segments": records,
        **({"coarse": first[0]} if first else {}),
        "provenance": provenance(scene, [hardware()], run.source),
    }
    shared = "backend", "world_size", "threads", "cache_digest", "nerfcore"
    TRAINING.write(folder.training, {key: records[0][key] for key in shared} | summary)
    for mark in (folder.restart, folder.restarted):
        remove(mark)
    log.info("fused %d segments: %s", len(parts), counts)


def _checked(part: RunFolder, segment: Record, run: "Method") -> Record:
    number, model = segment["number"], run.model_file(part)
    cure = f"Run the study again, or `nerfcore train --segment {number}`"
    if not (model.is_file() and part.training.is_file()):
        raise InputError(part.root, f"segment {number} is missing: it has not been trained", cure)
    record = TRAINING.read(part.training)
    if cause := why_stale(record, segment, model, run):
        raise InputError(model, f"segment {number} is stale: {cause}", cure)
    return record
