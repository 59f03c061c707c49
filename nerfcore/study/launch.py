"""Starting Snakemake on the workflow that came with this installation."""

from collections.abc import Sequence
from pathlib import Path

import nerfcore
from nerfcore.config.folders import StudyFolder
from nerfcore.study.failures import recorded_failures


def workflow_folder() -> Path:
    package = Path(nerfcore.__file__).parent
    installed = package / "_workflow"
    return installed if installed.is_dir() else package.parent


def run_snakemake(config: Path, output: Path, options: Sequence[str]) -> int:
    """The exit code: that of the failed jobs, where they agree on one.

    Snakemake runs in this process, so that a signal, SIGKILL included, ends both.
    """
    from snakemake.cli import main

    logs = StudyFolder(output).logs
    earlier, code = recorded_failures(logs), 0
    try:
        main(
            [
                *options,
                f"--snakefile={workflow_folder() / 'Snakefile'}",
                "--configfile",
                str(config),
            ]
        )
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    codes = {failure.exit_code for failure in recorded_failures(logs) if failure not in earlier}
    return codes.pop() if len(codes) == 1 and code in (0, 1) else code
