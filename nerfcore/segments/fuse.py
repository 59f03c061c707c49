"""The fuse stage: one model from the segments', in which every place has one owner."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nerfcore.cache.reader import Cache
from nerfcore.config.budget import auto_keys
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.config.run import Run
from nerfcore.errors import InputError
from nerfcore.formats.field_file import open_field, write_fused_field
from nerfcore.formats.ply import PlyFile, SplatArrays, is_antialiased, write_ply_parts
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Color
from nerfcore.provenance import hardware, provenance
from nerfcore.segments.cells import Ground
from nerfcore.segments.plan import Plan
from nerfcore.store.atomic import remove
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import TRAINING

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1 << 16
_FEWEST_SPLATS = 16


def fuse(scene: SceneFolder, folder: RunFolder, run: Run) -> None:
    start = time.perf_counter()
    if run.init_from and not Path(run.init_from).is_file():
        raise InputError(run.init_from, "no such file", "By hand, `init_from` takes a model's path")
    cache = Cache(scene)
    plan = Plan.read(folder.partition, cache, run.partition_settings())
    parts = [folder.segment(number) for number in range(len(plan.cells))]
    records = [_checked(part, number, plan, run) for number, part in enumerate(parts)]
    for stale in (folder.splats, folder.field):
        remove(stale)
    if run.model == "splat":
        counts = _fuse_splats(folder.splats, [PlyFile(part.splats) for part in parts], plan, cache)
    else:
        write_fused_field(folder.field, [open_field(part.field) for part in parts], plan.record)
        counts = {"parameters": sum(record["counts"]["parameters"] for record in records)}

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
        "model_sha256": file_digest(folder.model(run.model)),
        "fusion_seconds": time.perf_counter() - start,
        "segments": records,
        "provenance": provenance(scene, [hardware()]),
    }
    shared = "backend", "world_size", "threads", "cache_digest", "nerfcore"
    TRAINING.write(folder.training, {key: records[0][key] for key in shared} | summary)
    log.info("fused %d segments: %s", len(parts), counts)


def _checked(part: RunFolder, number: int, plan: Plan, run: Run) -> Record:
    model, cure = (
        part.model(run.model),
        f"Run the study again, or `nerfcore train --segment {number}`",
    )
    if not (model.is_file() and part.training.is_file()):
        raise InputError(part.root, f"segment {number} is missing: it has not been trained", cure)
    record = TRAINING.read(part.training)
    identity = run.identity() | (
        {"init_from": file_digest(Path(run.init_from))} if run.init_from else {}
    )
    stale = {
        "it was trained for another cell": record.get("segment")
        != {"number": number, "partition": plan.digest},
        "it was trained with other settings": record.get("identity") != identity,
        "the file is not the one that training wrote": record.get("model_sha256")
        != file_digest(model),
    }
    if cause := next((cause for cause, found in stale.items() if found), None):
        raise InputError(model, f"segment {number} is stale: {cause}", cure)
    return record


def _fuse_splats(path: Path, files: list[PlyFile], plan: Plan, cache: Cache) -> dict[str, int]:
    owned = [
        np.flatnonzero(cell.holds(plan.ground.places(file.means)))
        for file, cell in zip(files, plan.cells, strict=True)
    ]

    for number, rows in enumerate(owned):
        if len(rows) < _FEWEST_SPLATS:
            log.warning("segment %d owns only %d splats, so its cell is bare", number, len(rows))

    def parts() -> Iterator[SplatArrays]:
        for file, rows in zip(files, owned, strict=True):
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                yield file.read(rows[first : first + _ROWS_AT_ONCE])
        yield from backdrop

    coefficients = files[0].coefficients
    backdrop = [_backdrop(plan.ground, plan.backdrop, cache, coefficients)] if plan.backdrop else []
    count = sum(map(len, owned)) + len(backdrop)
    write_ply_parts(path, count, coefficients, parts(), is_antialiased(files[0].path))
    return {"splats": count, "parameters": count * (layout.HARMONICS + 3 * coefficients)}


def _backdrop(ground: Ground, color: Color, cache: Cache, coefficients: int) -> SplatArrays:
    """The colour that all segments trained against: one splat, far below all others."""
    reach = max(np.linalg.norm(camera.center - ground.origin) for camera in cache.cameras)
    harmonics = np.zeros((1, coefficients, 3), np.float32)
    harmonics[0, 0] = (np.array(color) / layout.MAX_ALPHA - 0.5) / layout.SH_CONSTANT
    return SplatArrays(
        means=np.array([ground.origin - 20 * reach * ground.axes[2]], np.float32),
        log_scales=np.full((1, 3), np.log(400 * reach), np.float32),
        rotations=np.array([[1, 0, 0, 0]], np.float32),
        opacity_logits=np.array([10], np.float32),
        harmonics=harmonics,
    )
