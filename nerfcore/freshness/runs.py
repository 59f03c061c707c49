"""The records of a run: `train.json`, `metrics.json`, `partition.json` and its film's."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from nerfcore.config.folders import COARSE, RunFolder
from nerfcore.formats.checkpoint_headers import newest_identity
from nerfcore.freshness.reasons import (
    NOT_RUN,
    changed_keys,
    read_record,
    why_damaged,
    why_missing,
    why_no_record,
    why_other_files,
    why_other_settings,
)
from nerfcore.freshness.wanted import RunFiles, WantedRun
from nerfcore.store.digests import file_digests, outside_digests, tree_digests
from nerfcore.store.records import Format, Record, digest
from nerfcore.store.results import METRICS, PARTITION, TRAINING

FLY_THROUGH = Format("fly-through", 1, "fly-through", has_checksum=True)
_AFRESH = ", so it starts afresh"
_OTHER_CACHE = "the scene's photos or poses have changed"


class RunRecords:
    """Each is read once. `manifest` is that of the scene's cache."""

    def __init__(self, folder: RunFolder, manifest: Record | None) -> None:
        self._folder, self._manifest = folder, manifest or {}

    @cached_property
    def training(self) -> Record | None:
        return read_record(TRAINING, self._folder.training)

    @cached_property
    def metrics(self) -> Record | None:
        return read_record(METRICS, self._folder.metrics)

    @cached_property
    def partition(self) -> Record | None:
        return read_record(PARTITION, self._folder.partition)

    def why_train(
        self, run: WantedRun, files: RunFiles, partition: Record | None = None
    ) -> str | None:
        """For a segment's records, `partition` is its run's."""
        if self._folder.is_restarting:
            return "it was forced to train again, and has not finished"
        if (record := self.training) is None:
            return self._why_not_resumed(run) or why_no_record(self._folder.training)
        if partition and record.get("segment", {}).get("partition") != _digest_of(partition):
            return f"its cell has changed{_AFRESH}"
        fused = record.get("segments")
        if fused and self.partition and len(fused) != len(self.partition["cells"]):
            return "the number of its cells has changed"
        if start := record.get("segment", {}).get("coarse"):
            coarse = read_record(TRAINING, RunFolder(self._folder.root.parent / COARSE).training)
            if start != (coarse or {}).get("model_sha256"):
                return f"the coarse model has changed{_AFRESH}"
        if reason := self.why_other_model(run, files):
            stays = reason.endswith(_AFRESH) and (self._folder.root / run.model).exists()
            return reason + ". The old result stays until the new one is whole" * stays
        written = {run.model: record.get("model_sha256")} | record.get("outputs", {})
        return why_damaged(self._folder.root, written)

    def why_other_model(self, run: WantedRun, files: RunFiles | None) -> str | None:
        """By `train.json` alone. `files` are None where they are out of reach."""
        record = self.training or {}
        job = record.get("segments", [record])[0]
        automatic = dict.fromkeys(job.get("budget", {}).get("numbers", ()), "auto")
        automatic |= {key: "auto" for key, own in job.get("settings", {}).items() if own == "auto"}
        if reason := _why_other_settings(record.get("settings", {}) | automatic, run):
            return reason
        if (version := job.get("method_version", 1)) != run.version:
            return f"the method's version changed from {version} to {run.version}{_AFRESH}"
        if job.get("provenance", {}).get("plugin", {}).get("sha256") != run.plugin:
            return f"the plugin's code has changed{_AFRESH}"
        if self._is_of_another_cache(record.get("cache_digest")):
            return _OTHER_CACHE + _AFRESH
        if files is None:
            return None
        start = files.start and file_digests(files.start.parent, [files.start.name]).popitem()[1]
        if job.get("identity", {}).get("init_from") != start:
            return f"the model that it starts from has changed{_AFRESH}"
        return why_other_files(job.get("inputs", {}), outside_digests(files.outside))

    def _why_not_resumed(self, run: WantedRun) -> str | None:
        """Of a run that is half trained."""
        identity = newest_identity(self._folder.checkpoints)
        if identity is None:
            return None
        unsaved = {key: value for key, value in run.settings.items() if key in run.speed_keys}
        return _why_other_settings(unsaved | identity["run"], run)

    def _is_of_another_cache(self, recorded: str | None) -> bool:
        return self._manifest.get("digest", recorded) != recorded

    def why_partition(self, settings: Record) -> str | None:
        if (record := self.partition) is None:
            return why_no_record(self._folder.partition)
        if record["settings"] != settings:
            return "the settings of its segments have changed"
        return _OTHER_CACHE if self._is_of_another_cache(record["cache"]) else None

    def why_other_scores(self) -> str | None:
        """By the records alone."""
        record, training = self.metrics, self.training or {}
        if record is None:
            return why_no_record(self._folder.metrics)
        if record.get("model_sha256") != training.get("model_sha256"):
            return "it scored another model"
        if self._is_of_another_cache(record.get("cache_digest")):
            return _OTHER_CACHE
        if self._manifest and any(
            record["protocol"].get(key) != self._manifest["protocol"].get(key)
            for key in ("name", *self._manifest["protocol"])
        ):
            return "the scene's protocol has changed"
        return None

    def why_evaluate(self, networks: Sequence[str], shows_depth: bool = False) -> str | None:
        """`networks` are LPIPS's that are asked for, and whose weights are at hand."""
        if (reason := self.why_other_scores()) or self.metrics is None:
            return reason
        if untried := set(networks) - set(self.metrics.get("lpips_tried", ())):
            return f"it was scored without LPIPS's `{min(untried)}`"
        if shows_depth and "depth" not in self.metrics:
            return "it was scored without `depth_error`"
        if "outputs" in self.metrics:
            return why_damaged(self._folder.root, self.metrics["outputs"])
        folders = self._folder.renders, self._folder.truth
        files = [folder / view["file"] for folder in folders for view in self.metrics["views"]]
        return why_missing(folders) or why_missing(files)

    def why_fly_through(self) -> str | None:
        training = self.training or {}
        record = read_record(FLY_THROUGH, self._folder.fly_through_record)
        if record is None:
            # The first release filmed as it scored, and kept no record of the film.
            is_kept = self.metrics and "outputs" not in self.metrics
            return None if is_kept and self._folder.fly_through.exists() else NOT_RUN
        if record["model_sha256"] != training.get("model_sha256"):
            return "it shows another model"
        return why_damaged(self._folder.root, record["outputs"])

    def note_fly_through(self) -> None:
        record = {
            "model_sha256": (self.training or {}).get("model_sha256"),
            "outputs": tree_digests(self._folder.root, [self._folder.fly_through]),
        }
        FLY_THROUGH.write(self._folder.fly_through_record, record)

    def why_other_file(self, model: Path) -> str | None:
        """A model that is absent passes, as tables may be made from a copy of the records alone."""
        written = (self.training or {}).get("model_sha256")
        return why_damaged(model.parent, {model.name: written}) if model.exists() else None


def _why_other_settings(recorded: Record, run: WantedRun) -> str | None:
    """A key that a record lacks was added since, and so had its default."""
    now = run.defaults | run.settings
    then = dict.fromkeys(now) | run.defaults | recorded
    reason = why_other_settings(then, now)
    return reason and reason + _AFRESH * bool(set(changed_keys(then, now)) - set(run.speed_keys))


def _digest_of(partition: Record) -> str:
    return digest({k: v for k, v in partition.items() if k not in PARTITION.tagged({})})
