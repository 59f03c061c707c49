"""The coarse stage: one small model of the whole scene, from which every segment starts."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nerfcore.cache.reader import Cache
from nerfcore.config.budget import Coverage
from nerfcore.config.folders import COARSE, RunFolder, SceneFolder, Segment
from nerfcore.errors import InputError
from nerfcore.segments.plan import Plan
from nerfcore.segments.site import SiteRegion
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import TRAINING

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

_SHORTEST_SIDE = 128  # the longer side of a photo is sampled down no further
_VIEWS_IN_FLIGHT = 200  # enough for the batches that a sampler holds


class CoarseCache(Cache):
    """All views, for a job that has one segment's budget."""

    def __init__(self, scene: SceneFolder, folder: RunFolder, run: "Method") -> None:
        super().__init__(scene)
        plan = Plan.read(folder.partition, self, run.partition_settings())
        self.segment = job_of(COARSE, plan)
        self._segments = len(plan.cells)
        self.region = SiteRegion(self, plan, run.is_point_based)

    def budgeted(self, coverage: Coverage) -> Coverage:
        return coverage.share(self._segments)

    def fitted(self, run: "Method") -> "Method":
        coarse = run.as_coarse(self._segments, len(self.training))
        # A model with a share of the primitives can explain only that share of the pixels.
        side = min(max(camera.width, camera.height) for camera in self.cameras)
        stride = round(math.sqrt(max(self._segments, 4)))
        self.stride = max(1, min(stride, side // _SHORTEST_SIDE))
        if (most := coarse.most_starting_points()) and len(self.points) > most:
            kept = slice(None, None, -(-len(self.points) // most))
            self.points, self.colors = self.points[kept].copy(), self.colors[kept].copy()
        # It holds no more of the pixels than a segment does, and streams the rest.
        sizes = list(map(self.view_bytes, self.training))
        held = max(2 * sum(sizes) // self._segments, _VIEWS_IN_FLIGHT * max(sizes))
        return coarse.model_copy(
            update={"cache_memory_mb": min(run.cache_memory_mb, 1 + (held >> 20))}
        )


@dataclass(frozen=True)
class Coarse:
    """A finished coarse stage."""

    model: Path
    record: Record

    @classmethod
    def read(cls, folder: RunFolder, plan: Plan, run: "Method") -> Self:
        own, cure = folder.coarse, "Run the study again, or `nerfcore coarse`"
        model = run.model_file(own)
        if not (model.is_file() and own.training.is_file()):
            raise InputError(own.root, "the coarse model has not been trained", cure)
        record = TRAINING.read(own.training)
        if cause := why_stale(record, job_of(COARSE, plan), model, run):
            raise InputError(model, f"the coarse model is stale: {cause}", cure)
        return cls(model, record)


def job_of(number: Segment, plan: Plan, coarse: Coarse | None = None) -> Record:
    """What a job's record and checkpoints say of its place in the run."""
    start = {"coarse": coarse.record["model_sha256"]} if coarse else {}
    return {"number": number, "partition": plan.digest} | start


def why_stale(record: Record, segment: Record, model: Path, run: "Method") -> str | None:
    """Of a segment's job, or the coarse one. `segment` is what its record should say of it."""
    found = record.get("segment", {})
    if any(found.get(key) != segment[key] for key in ("number", "partition")):
        return "it was trained for another cell"
    if record.get("identity") != run.training_identity():
        return "it was trained with other settings"
    if found != segment:
        return "it started from another coarse model"
    if record.get("model_sha256") != file_digest(model):
        return "the file is not the one that training wrote"
    return None
