"""All that the workflow asks of a method.

This module and each method's `method.py` load without torch, so that a login node plans at once.
They import their trainers and renderers when asked for them.
"""

import inspect
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Self, Union, get_args, get_origin

from pydantic import ValidationInfo, field_validator, model_validator

from nerfcore.config.auto import AUTO
from nerfcore.config.budget import Coverage, auto_keys, rounded
from nerfcore.config.folders import RunFolder, SceneFolder, Segment
from nerfcore.config.run import MOST_SEGMENTS, Run
from nerfcore.methods.estimate import Estimate
from nerfcore.methods.plugins import users_line
from nerfcore.store.digests import outside_digests
from nerfcore.store.records import Record, file_digest

if TYPE_CHECKING:
    from nerfcore.cache.reader import Cache
    from nerfcore.kernels.interface import Kernels
    from nerfcore.methods.renderer import Renderer
    from nerfcore.parallel.launch import Place
    from nerfcore.parallel.ranks import Ranks
    from nerfcore.segments.plan import Plan
    from nerfcore.train.loop import Watcher
    from nerfcore.train.trainer import Trainer

log = logging.getLogger(__name__)

Keys = dict[str, Any]
Presets = Mapping[str, Keys]  # by name

_CELL_VIEWS = 20, 1000  # the fewest that `segments: auto` gives a cell, and the most
_COARSE_EPOCHS = 10


class Method(Run):
    """A kind of model. Its fields are its config keys, and an instance is one run's settings."""

    # A subclass's changes to `quick`, `full` and `paper`.
    presets: ClassVar[Presets] = {}
    has_presets: ClassVar[bool] = True
    # A built-in method's whole presets, by edition.
    editions: ClassVar[Mapping[int, Presets]] = {}
    # Raise it when the same settings come to give another model: its runs are then stale.
    version: ClassVar[int] = 1
    # A plugin's module and the hash of its code. `register` sets it.
    source: ClassVar[Record | None] = None
    # Whether it is made of primitives with a position, which belong to the segment that they lie
    # in. If not, a segment is trained on every ray that crosses it.
    is_point_based: ClassVar[bool] = False

    @field_validator("*", mode="before")
    @classmethod
    def _lists_from_json(cls, value: object, info: ValidationInfo) -> object:
        """A stage gets its keys as text."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, str) and value[:1] in "[{" and str not in (kind, *_options(kind)):
            with suppress(ValueError):
                return json.loads(value)
        return value

    @model_validator(mode="after")
    def _can_give_its_products(self) -> Self:
        anywhere = RunFolder(Path())
        own = self.model_file(anywhere)
        for product in self.products if own != anywhere.splats else ():
            if product != "mesh" or own == anywhere.supplied:
                source = "a model" if product == "mesh" else "splats"
                raise ValueError(f"`{product}` is made from {source}: remove it from `products`")
        return self

    @classmethod
    def preset_keys(cls, name: str, edition: int) -> Keys:
        """A default that a subclass declares overrides the presets that it inherits."""
        common: Keys = {"checkpoint_every": "auto"} if edition > 1 else {}
        keys: Keys = {}
        for each in reversed(cls.__mro__):
            if each is Method or vars(each).get("editions"):
                keys = vars(each)["editions"].get(edition, {}).get(name, {}) | common
            else:
                keys = {k: v for k, v in keys.items() if k not in inspect.get_annotations(each)}
            keys |= vars(each).get("presets", {}).get(name, {})
        return keys

    @classmethod
    def defaults(cls, given: Keys, edition: int) -> Keys:
        """What a run with these keys gets for the others."""
        keys = cls.preset_keys(str(given.get("preset", "full")), edition)
        if given.get("init_from"):  # starting coarse would throw the source's detail away
            keys |= {"progressive_resolution": 0}
        return keys | {"segments": 4} if given.get("strategy") == "segments" else keys

    # Planning

    def model_file(self, folder: RunFolder) -> Path:
        """One of the folder's `model_files`."""
        return folder.field

    def inputs(self, scene: SceneFolder) -> list[Path]:
        """What the workflow must make before training, beside the cache and `init_from`."""
        return []

    def outside_files(self, scene: SceneFolder) -> list[Path]:
        """The user's files that the result depends on, beside `init_from`."""
        return []

    def why_not_from(self, source: "Method") -> str | None:
        """Why `init_from` cannot name this run, as a phrase that describes it."""
        if source.model != self.model:
            return "another `model`"
        return "which is fused from segments" if source.strategy == "segments" else None

    def start_size(self, model: Path) -> int:
        """The primitives in the file that `init_from` names, by its header alone."""
        return 0

    def auto_values(self, coverage: Coverage, memory_bytes: int | None) -> dict[str, int]:
        """A number for each key that may be `auto`. The model may take `memory_bytes` in all."""
        return {"steps": rounded(max(7000, 60 * coverage.views))}

    def sized(self, coverage: Coverage, memory_bytes: int | None = None) -> Self:
        """With numbers for its `auto` keys."""
        return self.model_copy(update=self.budget(coverage, memory_bytes))

    def budget(self, coverage: Coverage, memory_bytes: int | None = None) -> dict[str, int]:
        numbers = self.auto_values(coverage, memory_bytes)
        return {key: numbers[key] for key in auto_keys(self)}

    def fits_one_job(self, coverage: Coverage, memory_bytes: int) -> bool:
        """Whether a model that may take so much memory can have the detail that these call for."""
        return coverage.views <= _CELL_VIEWS[1]

    def segments_needed(self, coverage: Coverage, job_bytes: int) -> int:
        """For `segments: auto`: the fewest cells of which each fits a job with this memory."""
        most = min(max(1, coverage.views // _CELL_VIEWS[0]), MOST_SEGMENTS)
        estimate = Estimate(self, coverage.views, coverage.longest_side, on_gpu=False)
        room = estimate.room_for_the_model(job_bytes)
        for count in range(1, most + 1):
            if self.fits_one_job(coverage.share(count), room):
                return count
        log.warning(
            "`segments: auto` stops at %d cells, which cannot hold all of this site's detail in "
            "%s MB each. Give the jobs more memory, or a larger model, or lower `max_size`",
            most,
            f"{job_bytes >> 20:,}",
        )
        return most

    def as_coarse(self, segments: int, views: int) -> Self:
        """The coarse stage's settings, from a segment's, whose `auto` keys have their numbers."""
        return self.model_copy(update={"steps": self._coarse_steps(self.steps, segments, views)})

    def after_coarse(self, model: Path) -> Self:
        """A segment's settings, given the coarse stage's model."""
        return self.model_copy(update={"init_from": str(model)})

    def _coarse_steps(self, usual: int, segments: int, views: int) -> int:
        if self.coarse_steps != AUTO:
            return self.coarse_steps
        return max(1, min(max(usual, _COARSE_EPOCHS * views), segments * usual // 4))

    def most_starting_points(self) -> int | None:
        """That leave the model room to grow."""
        return None

    def estimate(self, coverage: Coverage, on_gpu: bool) -> Estimate:
        sized = self.sized(coverage.share(self.segments))
        return Estimate(sized, coverage.views, coverage.longest_side, on_gpu)

    def memory_bytes(self) -> int:
        """The most that the model, its optimiser and a step take, for a cluster's request."""
        return 4 << 30

    def gpu_memory_bytes(self, megapixels: float) -> int:
        """The same on each rank's GPU, with photos of this size."""
        return self.memory_bytes()

    def step_seconds(self, megapixels: float, on_gpu: bool) -> float:
        """At most, for a cluster's request. `megapixels` are a photo's."""
        return (0.05 if on_gpu else 2) * max(megapixels, 0.25)

    def render_seconds(self, on_gpu: bool) -> float:
        """At most, for a megapixel."""
        return 2 if on_gpu else 30

    # Training

    def training_identity(self) -> Record:
        """The settings, start and code that decide the model. Checkpoints must match it."""
        identity = self.identity()
        if self.init_from:
            identity["init_from"] = file_digest(Path(self.init_from))
        if self.version != 1:
            identity["method version"] = self.version
        return identity | {"plugin sha256": self.source["sha256"]} if self.source else identity

    def made_from(self, scene: SceneFolder) -> Record:
        """For `train.json`. Take it before the work, so that a change during it is not missed."""
        return {
            "method_version": self.version,
            "inputs": outside_digests(self.outside_files(scene)),
        }

    def adapt_to_start(self, cache: "Cache", coverage: Coverage) -> tuple[Coverage, dict[str, int]]:
        """With `init_from`: the coverage to budget for, and the `auto` values that it fixes."""
        return coverage, {}

    def check_budget(self, numbers: dict[str, int], coverage: Coverage, saved: Path | None) -> None:
        """Warn of a budget that is too small. `saved` is the checkpoints that it comes from."""

    def make_model_file(
        self,
        scene: SceneFolder,
        folder: RunFolder,
        threads: int,
        report: "Watcher",
        place: "Place",
        segment: Segment,
    ) -> None:
        """The train stage: leave `model_file` and `train.json`."""
        from nerfcore.train.stage import train

        try:
            train(scene, folder, self, threads, report, place, segment)
        except Exception as error:
            if self.source and (line := users_line(error)):
                error.add_note(f"In `model: {self.model}`, at {line}.")
            raise

    def make_trainer(self, cache: "Cache", kernels: "Kernels", ranks: "Ranks") -> "Trainer":
        raise NotImplementedError

    def partition_settings(self) -> Record:
        """What decides the cells of `strategy: segments`, and their views."""
        keys = {"segments", "segment_overlap", *(self.SIZING if self.segments == AUTO else ())}
        return {"splats": self.is_point_based, **self.changed(keys)}

    def fuse(self, models: list[Path], plan: "Plan", cache: "Cache", path: Path) -> dict[str, int]:
        """Write one model from the segments'. Returns its counts, if they are not the sums."""
        raise NotImplementedError

    # Rendering

    @classmethod
    def open_renderer(cls, model: Path, kernels: "Kernels", training: Record) -> "Renderer":
        """`training` is the run's record, or empty for a file that has left its run."""
        raise NotImplementedError


def _options(kind: Any) -> tuple[Any, ...]:
    """The members of a union."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
