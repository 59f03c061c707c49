"""The command that started Snakemake, as Snakemake reports it."""

import os
from pathlib import Path
from typing import Any

from nerfcore.store.records import Record
from nerfcore.study import invocation, launch
from nerfcore.study.invocation import Command, Invocation


def snakemake_options(workflow: Any) -> list[str]:
    """Only these name the profile. None if another program runs Snakemake by its API."""
    if launch.own_options:
        return launch.own_options
    known = {*map(str, workflow.dag_settings.targets if workflow.dag_settings else ())}
    known |= {f"{key}={value}" for key, value in workflow.config_settings.config.items()}
    program, *options = _words(workflow.info_header["cmd"], Path(workflow.workdir_init), known)
    return options if "snakemake" in program else []


def _words(line: str, folder: Path, known: set[str]) -> list[str]:
    """The report has no quotes. So a word keeps its spaces if it is a file, or is `known`."""
    pieces, words = line.split(" "), []
    while pieces:
        for count in range(len(pieces), 0, -1):
            word = " ".join(pieces[:count])
            value = word.partition("=")[2] if word.startswith("--") else word
            if count == 1 or value in known or (" " in value and os.path.exists(folder / value)):  # noqa: PTH110 (never raises)
                break
        words.append(word)
        del pieces[:count]
    return words


def invocation_of(workflow: Any, config: Record, is_embedded: bool) -> Invocation:
    files = [] if is_embedded else [str(file) for file in workflow.overwrite_configfiles or ()]
    command = invocation.outer_command or Command(
        ["snakemake"],
        snakemake_options(workflow),
        files,
        dict(workflow.config_settings.config),
        is_embedded,
    )
    command = command.for_whole_study(set(map(str, workflow.dag_settings.targets)))
    here, typed_in = str(Path.cwd()), str(workflow.workdir_init)
    return Invocation(here, command, config, None if typed_in == here else typed_in)
