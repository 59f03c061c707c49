"""How a study was last started, for `nerfcore status`."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from nerfcore.config.folders import StudyFolder
from nerfcore.store.records import Format, Record

INVOCATION = Format("invocation", 1, "run")
# Snakemake's options that force jobs, or leave some out. All but the first two take values.
_FORCING = "--forceall", "--force"
_CHOOSING = "--forcerun", "--until", "--omit-from"
_SHORT = re.compile(r"-([npkfF]*)([RUO]?)(.*)")


@dataclass(frozen=True)
class Command:
    start: list[str]  # up to where Snakemake's targets go
    options: list[str]
    config_files: list[str]  # none if the study is a part of the user's own workflow
    overrides: Record  # of the files' keys
    is_embedded: bool = False

    def for_whole_study(self, targets: Collection[str] = ()) -> Self:
        """Without these targets, or what forces jobs: a rerun that kept that would start afresh."""
        return replace(self, options=[w for w in _unforced(self.options) if w not in targets])

    def into(self, output: Path) -> Self | None:
        """The same study in another folder, if a command line can say so."""
        if self.is_embedded:
            return None
        if self.start[0] == "nerfcore":
            start = [word for word in self.start if not word.startswith("--out=")]
            return replace(self, start=[*start, f"--out={output}"])
        keys = [f"{key}={value}" for key, value in (self.overrides | {"output": output}).items()]
        return replace(self, options=[*self.options, "--config", *keys])  # the last one counts


def _unforced(options: list[str]) -> Iterator[str]:
    is_value = False
    for word in options:
        if is_value and not word.startswith("-"):
            continue
        is_value = word in _CHOOSING
        short = _SHORT.fullmatch(word)
        if short and (short[2] or not short[3]) and word != "-":
            is_value = bool(short[2]) and not short[3]
            if others := re.sub("[fF]", "", short[1]):
                yield f"-{others}"
        elif word.partition("=")[0] not in (*_FORCING, *_CHOOSING, "--"):
            yield word


# `nerfcore run` puts its own here, before it calls Snakemake.
outer_command: Command | None = None


@dataclass(frozen=True)
class Invocation:
    directory: str  # at which the config's paths start
    command: Command
    config: Record
    typed_in: str | None = None  # if Snakemake then went to `directory`

    @classmethod
    def read(cls, study: StudyFolder) -> Self:
        record = INVOCATION.read(study.invocation)
        command = Command(**record["command"]).for_whole_study()
        return cls(record["directory"], command, record["config"], record.get("typed_in"))

    def write(self, study: StudyFolder) -> None:
        INVOCATION.write(study.invocation, asdict(self))

    def again(self, targets: Iterable[str] = (), here: Path | None = None) -> str:
        """The command that runs the study again, for a shell that is in the folder `here`."""
        folder = self.typed_in or self.directory
        move = "" if here == Path(folder) else f"cd {shlex.quote(folder)} && "
        return move + shlex.join([*self.command.start, *targets, *self.command.options])
