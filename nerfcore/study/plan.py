"""Everything that the rules ask about a study, so that they are wiring alone."""

import json
import logging
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nerfcore.capture.survey import Survey, survey_capture
from nerfcore.config.folders import StudyFolder
from nerfcore.config.parts import Part
from nerfcore.config.scene import STAGE_KEYS
from nerfcore.config.study import Study, as_argument, parse_study
from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.study.invocation import Invocation
from nerfcore.study.launch import one_message
from nerfcore.study.stamps import Stamps

_BUILTIN_PHOTOS = 50


def plan_study(config: Mapping[str, Any], files: Sequence[Path | str], demo: Path) -> "Plan":
    """`config` is Snakemake's merger of `files` and --config. The demo serves if there is none."""
    logging.raiseExceptions = False  # Snakemake's log on a full disk must not bury the message
    with one_message():
        for file in files:
            read_config(Path(file))  # Snakemake's reader lets a repeated key pass
        if not files and "scenes" not in config:
            config = read_config(demo) | dict(config)
        source = " + ".join(dict.fromkeys(map(str, files))) or "--config"
        return Plan(parse_study(config, source), dict(config))


class Plan:
    def __init__(self, study: Study, config: dict[str, Any]) -> None:
        self.study, self._config = study, config
        self.folder = StudyFolder(study.output)
        self.pairs = study.pairs()
        self._surveys = {name: self._survey(name) for name in dict(self.pairs)}
        self._stamps = Stamps()

    def _survey(self, scene: str) -> Survey | None:
        settings = self.study.scenes[scene]
        if settings.builtin:
            return None
        capture = self.capture(scene)
        if capture.resolve().is_relative_to(self.study.output.resolve()):
            raise InputError(
                capture, "lies in the output folder", "Give the outputs a folder of their own"
            )
        return survey_capture(capture, settings)

    def capture(self, scene: str) -> Path:
        path = self.study.scenes[scene].path
        return as_argument(path) if path else self.folder.scene(scene).builtin_capture

    def generated_capture(self, scene: str) -> list[str]:
        return [str(self.capture(scene))] if self.study.scenes[scene].builtin else []

    def photo_count(self, scene: str) -> int:
        """At most."""
        if not (survey := self._surveys[scene]):
            return _BUILTIN_PHOTOS
        return len(survey.photos) + len(survey.videos) * self.study.scenes[scene].max_frames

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
        return survey.kind != "photos" if survey else self.study.scenes[scene].builtin == "moving"

    def runs_matching(self, splats: bool | None = None, segmented: bool | None = None) -> str:
        """A regular expression for the runs that are, or are not, of splats and in segments."""
        return _any_of(
            name
            for name, run in self.study.runs.items()
            if splats in (None, run.model == "splat")
            and segmented in (None, run.strategy == "segments")
        )

    def segment_files(self, scene: str, run: str) -> list[Path]:
        settings, folder = self.study.runs[run], self.folder.run(scene, run)
        parts = map(folder.segment, range(settings.segments))
        return [file for part in parts for file in (part.model(settings.model), part.training)]

    def model(self, scene: str, run: str) -> Path:
        return self.folder.run(scene, run).model(self.study.runs[run].model)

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
        content: dict[str, Any] = {"settings": settings}
        if settings.get("init_from") not in (None, *self.study.runs):
            # A file that is replaced by an older one has changed too.
            stat = self.start_model(scene, run)[0].stat()
            content["start"] = [stat.st_size, stat.st_mtime_ns]
        return self._stamps.input(self.folder.stamp("train", scene, run), content)

    def partition_stamp(self, scene: str, run: str) -> str:
        content = {"settings": self.study.runs[run].partition_settings()}
        return self._stamps.input(self.folder.stamp("partition", scene, run), content)

    def tables_stamp(self) -> str:
        return self._stamps.input(self.folder.stamp("tables"), {"rows": self.rows()})

    def rows(self) -> list[str]:
        return [f"{scene}/{run}" for scene, run in self.pairs]

    def scene_flags(self, stage: str, scene: str) -> str:
        return _flags(self.study.scenes[scene].changed(STAGE_KEYS[stage]))

    def run_flags(self, scene: str, run: str) -> str:
        settings = self.study.runs[run].model_dump(exclude_unset=True, exclude={"scenes"})
        for path in self.start_model(scene, run):
            settings["init_from"] = str(path)
        return _flags(settings)

    def start(self, workflow: Any) -> None:
        """Called once, when the output folder is ours and before the first job."""
        with one_message():
            self._stamps.write_changed()
            Invocation.of(workflow, self._config).write(self.folder)


def _any_of(names: Iterable[str]) -> str:
    """Braces would end the wildcard that this is put into."""
    either = "|".join(map(re.escape, names)) or "(?!)"
    return either.replace(r"\{", r"\x7b").replace(r"\}", r"\x7d")


def _flags(settings: Mapping[str, Any]) -> str:
    return shlex.join(
        f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in settings.items()
    )
