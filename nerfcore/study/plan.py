"""Everything that the rules ask about a study, so that they are wiring alone."""

import json
import logging
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nerfcore.capture.discovery.survey import Survey, survey_capture
from nerfcore.config.budget import Coverage
from nerfcore.config.editions import begin_study
from nerfcore.config.folders import RunFolder, StudyFolder
from nerfcore.config.parts import Part
from nerfcore.config.scene import STAGE_KEYS
from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.store.records import digest
from nerfcore.store.results import CACHE, METRICS
from nerfcore.store.weights import OFFLINE_VARIABLE, fetch_weights, has_weights
from nerfcore.study.braces import as_pattern
from nerfcore.study.config import Study, as_argument, parse_study
from nerfcore.study.invocation import Invocation
from nerfcore.study.launch import one_message, show_messages, will_run_jobs
from nerfcore.study.remote import RemoteScene
from nerfcore.study.stamps import Stamps

log = logging.getLogger(__name__)

_BUILTIN_PHOTOS = 50


def plan_study(config: Mapping[str, Any], files: Sequence[Path | str], demo: Path) -> "Plan":
    """`config` is Snakemake's merger of `files` and --config. The demo serves if there is none."""
    show_messages()
    with one_message():
        for file in files:
            read_config(Path(file))  # Snakemake's reader lets a repeated key pass
        if not files and "scenes" not in config:
            config = read_config(demo) | dict(config)
        source = " + ".join(dict.fromkeys(map(str, files))) or "--config"
        study = parse_study(config, source)
        if unfetched(study) and will_run_jobs():
            fetch_scenes(study)
        elif unfetched(study):
            print("Scenes that are yet to be fetched are planned as small ones.", file=sys.stderr)
        return Plan(study, dict(config))


def unfetched(study: Study) -> list[RemoteScene]:
    scenes = (study.scenes[name] for name in dict(study.pairs()))
    remote = (RemoteScene(scene, study.downloads) for scene in scenes if scene.url)
    return [scene for scene in remote if not scene.is_fetched]


def fetch_scenes(study: Study) -> None:
    for scene in unfetched(study):
        scene.fetch()


class Plan:
    def __init__(self, study: Study, config: dict[str, Any]) -> None:
        self.study, self._config = study, config
        self.folder = StudyFolder(study.output)
        self.pairs = study.pairs()
        self._surveys = {name: self._survey(name) for name in dict(self.pairs)}
        self._stamps = Stamps()

    def _survey(self, scene: str) -> Survey | None:
        settings = self.study.scenes[scene]
        if settings.builtin or (settings.url and not self._remote(scene).is_fetched):
            return None
        capture = self.capture(scene)
        if not settings.url and capture.resolve().is_relative_to(self.study.output.resolve()):
            raise InputError(
                capture, "lies in the output folder", "Give the outputs a folder of their own"
            )
        return survey_capture(capture, settings)

    def _remote(self, scene: str) -> RemoteScene:
        return RemoteScene(self.study.scenes[scene], self.study.downloads)

    def capture(self, scene: str) -> Path:
        if self.study.scenes[scene].url:
            return self._remote(scene).capture
        path = self.study.scenes[scene].path
        return as_argument(path) if path else self.folder.scene(scene).builtin_capture

    def generated_capture(self, scene: str) -> list[str]:
        return [str(self.capture(scene))] if self.study.scenes[scene].builtin else []

    def photo_count(self, scene: str) -> int:
        """At most."""
        if not (survey := self._surveys[scene]):
            return _BUILTIN_PHOTOS
        return len(survey.photos) + len(survey.videos) * self.study.scenes[scene].max_frames

    def coverage(self, scene: str, run: str) -> Coverage:
        """As the cache found it. Snakemake asks again when a job's inputs are there."""
        coverage = Coverage.guessed(self.photo_count(scene), self.study.scenes[scene].likely_size)
        with suppress(InputError, KeyError):
            coverage = Coverage(**CACHE.read(self.folder.scene(scene).manifest)["coverage"])
        return replace(
            coverage, start=sum(map(self.study.runs[run].start_size, self.start_model(scene, run)))
        )

    def parts(self, scene: str) -> list[Part]:
        """Of each stage that is split. None if the scene is small."""
        count = -(-self.photo_count(scene) // self.study.scenes[scene].photos_per_job)
        lone_video = (
            (survey := self._surveys[scene]) and len(survey.videos) == 1 and not survey.photos
        )
        return Part.all(count) if count > 1 + bool(lone_video) else []

    def needs_points(self, scene: str) -> bool:
        survey = self._surveys[scene]
        return bool(survey and survey.lacks_points and self.study.scenes[scene].triangulate)

    def awaits_repair(self, scene: str, record: Path, stamp: str | None = None) -> bool:
        """Whether a stage must wait for its cache. One that is finished has no need of it."""
        if not self.folder.scene(scene).damage.exists():
            return False
        return not record.exists() or stamp == self.always_new

    @property
    def always_new(self) -> str:
        """An input that makes its rule run."""
        return self._stamps.stand_in

    def scenes_matching(self, posed: bool | None = None) -> str:
        """A regular expression for the scenes that come with poses, without them, or all."""
        return _any_of(name for name in self._surveys if posed in (None, self._has_poses(name)))

    def _has_poses(self, scene: str) -> bool:
        survey = self._surveys[scene]
        if survey:
            return survey.kind != "photos"
        settings = self.study.scenes[scene]
        return settings.builtin == "moving" or settings.poses not in ("auto", "estimate")

    def runs_matching(self, model: Path | None = None, segmented: bool | None = None) -> str:
        """A regular expression for the runs that save this file, and are in segments or not."""
        return _any_of(
            name
            for name, run in self.study.runs.items()
            if (model is None or model == run.model_file(RunFolder(model.parent)))
            and segmented in (None, run.strategy == "segments")
        )

    def training_inputs(self, scene: str, run: str) -> list[Path]:
        own = self.study.runs[run].inputs(self.folder.scene(scene))
        return [*self.start_model(scene, run), *own]

    def segment_files(self, scene: str, run: str) -> list[Path]:
        settings, folder = self.study.runs[run], self.folder.run(scene, run)
        parts = map(folder.segment, range(settings.segments))
        return [file for part in parts for file in (settings.model_file(part), part.training)]

    def model(self, scene: str, run: str) -> Path:
        return self.study.runs[run].model_file(self.folder.run(scene, run))

    def start_model(self, scene: str, run: str) -> list[Path]:
        """The file that `init_from` names, if it is set."""
        source = self.study.runs[run].init_from
        if source is None:
            return []
        return [self.model(scene, source) if source in self.study.runs else as_argument(source)]

    def scene_stamp(self, stage: str, scene: str) -> str:
        content: dict[str, Any] = {"settings": self.study.scenes[scene].changed(STAGE_KEYS[stage])}
        if stage == "ingest" and (survey := self._surveys[scene]):
            content["files"] = survey.identity()
        return self._stamps.input(self.folder.stamp(stage, scene), content)

    def run_stamp(self, scene: str, run: str) -> str:
        settings = self.study.runs[run].changed()
        settings.pop("scenes", None)
        if settings.get("checkpoint_every") == "auto":  # so that `paper` is alike in all editions
            del settings["checkpoint_every"]
        content: dict[str, Any] = {"settings": settings}
        if settings.get("init_from") not in (None, *self.study.runs):
            # A file that is replaced by an older one has changed too.
            stat = self.start_model(scene, run)[0].stat()
            content["start"] = [stat.st_size, stat.st_mtime_ns]
        method = self.study.runs[run]
        if method.source:
            content["plugin"] = method.source["sha256"]
        if files := method.outside_files(self.folder.scene(scene)):
            content["files"] = digest(
                [[str(f), f.stat().st_size, f.stat().st_mtime_ns] for f in files]
            )
        return self._stamps.input(self.folder.stamp("train", scene, run), content)

    def partition_stamp(self, scene: str, run: str) -> str:
        content = {"settings": self.study.runs[run].partition_settings()}
        return self._stamps.input(self.folder.stamp("partition", scene, run), content)

    def tables_stamp(self) -> str:
        """The tables and the report read it too."""
        content = {
            "rows": self.rows(),
            "families": self.study.families(),
            "parents": {
                n: run.init_from
                for n, run in self.study.runs.items()
                if run.init_from in self.study.runs
            },
            "protocols": {
                n: scene.protocol for n, scene in self.study.scenes.items() if scene.protocol
            },
            **self.study.publishing.changed(),
        }
        return self._stamps.input(
            self.folder.stamp("tables"), {k: v for k, v in content.items() if v != {}}
        )

    def lacks_lpips(self, scene: str, run: str) -> list[str]:
        """An input, if the run was scored before weights were there."""
        at_hand = set(filter(has_weights, self.study.publishing.lpips))
        with suppress(InputError):
            if at_hand - set(
                at_hand and METRICS.read(self.folder.run(scene, run).metrics).get("lpips_tried", ())
            ):
                return [self.always_new]
        return []

    def evaluate_flags(self, run: str) -> str:
        networks = ",".join(self.study.publishing.lpips) or "none"
        own = f"--set=device={self.study.runs[run].device} --lpips={networks} --fly-through"
        return own + self._plugin_flags(run)

    def _plugin_flags(self, run: str) -> str:
        plugins = self.study.plugins if self.study.runs[run].source else ()
        return "".join(f" {shlex.quote(f'--plugin={plugin}')}" for plugin in plugins)

    def rows(self) -> list[str]:
        return [f"{scene}/{run}" for scene, run in self.pairs]

    def scene_flags(self, stage: str, scene: str) -> str:
        return _flags(self.study.scenes[scene].changed(STAGE_KEYS[stage]))

    def run_flags(self, scene: str, run: str) -> str:
        settings = self.study.runs[run].model_dump(
            mode="json", exclude_unset=True, exclude={"scenes"}
        )
        for path in self.start_model(scene, run):
            settings["init_from"] = str(path)
        if self.study.runs[run].source:  # a plugin's key may take both text and numbers
            settings = {f"{key}:": json.dumps(value) for key, value in settings.items()}
        return _flags(settings | {"edition": self.study.edition}) + self._plugin_flags(run)

    def start(self, workflow: Any) -> None:
        """Called once, when the output folder is ours and before the first job."""
        with one_message():
            begin_study(self.folder, self.study.edition)
            self._stamps.write_changed()
            Invocation.of(workflow, self._config).write(self.folder)
        # Here, since a cluster's nodes often cannot reach the internet.
        will_score = any(job.rule.name == "evaluate" for job in workflow.dag.needrun_jobs())
        try:
            if will_score and not os.environ.get(OFFLINE_VARIABLE):
                fetch_weights(self.study.publishing.lpips)
        except InputError as error:
            log.warning("LPIPS is left out. %s", error)


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(as_pattern, names)) or "(?!)"


def _flags(settings: Mapping[str, Any]) -> str:
    return shlex.join(
        f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in settings.items()
    )
