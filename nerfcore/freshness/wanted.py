"""What a study's config asks for, as data: the tables check against it without the config."""

import os
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nerfcore.config.folders import RunFolder, SceneFolder, StudyFolder
from nerfcore.store.records import Format, Record, digest

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

PLAN = Format("plan", 1, "run", has_checksum=True)


@dataclass(frozen=True)
class WantedRun:
    settings: Record  # those that differ from their defaults, so that a new key changes nothing
    defaults: Record
    speed_keys: list[str]  # a checkpoint outlives a change to these
    model: str  # its file's name
    version: int
    plugin: str | None  # the digest of its code

    @classmethod
    def of(cls, run: "Method") -> Self:
        keys = type(run).model_fields
        optional = {key for key, info in keys.items() if not info.is_required()} - run.UNCOMPARED
        return cls(
            run.changed(keys.keys() - run.UNCOMPARED),
            type(run).model_construct().model_dump(mode="json", include=optional),
            sorted(run.OPERATIONAL | run.TIMED | {"preset", "strategy"}),
            run.model_file(RunFolder(Path())).name,
            run.version,
            run.source["sha256"] if run.source else None,
        )


@dataclass(frozen=True)
class RunFiles:
    """What a run reads on one scene, beside the cache."""

    start: Path | None = None  # by `init_from`
    outside: list[Path] = field(default_factory=list)  # the method's `outside_files`

    @classmethod
    def of(cls, run: "Method", scene: SceneFolder) -> Self:
        """As a stage is given them."""
        return cls(Path(run.init_from) if run.init_from else None, run.outside_files(scene))


@dataclass(frozen=True)
class WantedStudy:
    tables: Record  # `rows`, `families`, `parents`, `protocols`, and the keys of `Publishing`
    scenes: dict[str, Record]  # the settings that differ from their defaults
    runs: dict[str, WantedRun]
    captures: dict[str, Path]
    files: dict[str, RunFiles]  # by SCENE/RUN

    @cached_property
    def digest(self) -> str:
        """Of what decides the results, which is not where their inputs lie."""
        runs = {name: [run.settings, run.version, run.plugin] for name, run in self.runs.items()}
        return digest([self.tables, self.scenes, runs])

    def write(self, study: StudyFolder) -> None:
        """Paths start at the output folder, so that a copy of both reads its own inputs."""

        def relative(path: Path) -> str:
            return os.path.relpath(path.resolve(), study.root.resolve())

        files = {
            row: [own.start and relative(own.start), list(map(relative, own.outside))]
            for row, own in self.files.items()
            if own != RunFiles()
        }
        runs = {name: asdict(run) for name, run in self.runs.items()}
        captures = {name: relative(path) for name, path in self.captures.items()}
        record = {"tables": self.tables, "scenes": self.scenes, "runs": runs}
        PLAN.write(study.plan, record | {"captures": captures, "files": files})

    @classmethod
    def read(cls, study: StudyFolder) -> Self:
        record, root = PLAN.read(study.plan), study.root
        return cls(
            record["tables"],
            record["scenes"],
            {name: WantedRun(**run) for name, run in record["runs"].items()},
            {name: root / path for name, path in record["captures"].items()},
            {
                row: RunFiles(start and root / start, [root / path for path in outside])
                for row, (start, outside) in record["files"].items()
            },
        )
