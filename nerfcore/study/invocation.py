"""How a study was last started, for `nerfcore status`."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from nerfcore.config.folders import StudyFolder
from nerfcore.store.records import Format, Record

INVOCATION = Format("invocation", 1, "run")
_FORCING = {"-F", "--forceall", "-f", "--force"}


@dataclass(frozen=True)
class Command:
    start: list[str]  # up to where Snakemake's targets go
    options: list[str]
    config_files: list[str]
    overrides: Record  # of the files' keys


# `nerfcore run` puts its own here, before it calls Snakemake.
outer_command: Command | None = None


@dataclass(frozen=True)
class Invocation:
    directory: str
    command: Command
    config: Record

    @classmethod
    def of(cls, workflow: Any, config: Record) -> Self:
        command = outer_command or Command(
            ["snakemake"],
            sys.argv[1:],
            [str(file) for file in workflow.overwrite_configfiles or ()],
            dict(workflow.config_settings.config),
        )
        dropped = _FORCING | set(map(str, workflow.dag_settings.targets))
        options = [word for word in command.options if word not in dropped]
        command = Command(command.start, options, command.config_files, command.overrides)
        return cls(str(Path.cwd()), command, config)

    @classmethod
    def read(cls, study: StudyFolder) -> Self:
        record = INVOCATION.read(study.invocation)
        return cls(record["directory"], Command(**record["command"]), record["config"])

    def write(self, study: StudyFolder) -> None:
        INVOCATION.write(study.invocation, asdict(self))

    def again(self, targets: Iterable[str] = (), here: Path | None = None) -> str:
        """The command that runs the study again, for a shell that is in the folder `here`."""
        words: Sequence[str] = [*self.command.start, *targets, *self.command.options]
        move = "" if here == Path(self.directory) else f"cd {shlex.quote(self.directory)} && "
        return move + shlex.join(words)
