"""Starting Snakemake on the workflow that came with this installation."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import nerfcore
from nerfcore.config.folders import StudyFolder
from nerfcore.study.failures import clear_failures, recorded_failures


def workflow_folder() -> Path:
    package = Path(nerfcore.__file__).parent
    installed = package / "_workflow"
    return installed if installed.is_dir() else package.parent


def run_snakemake(config: Path, output: Path, options: Sequence[str]) -> int:
    """The exit code: that of the failed jobs, where they agree on one."""
    workflow, logs = workflow_folder(), StudyFolder(output).logs
    command = [sys.executable, "-P", "-m", "snakemake", *options]
    command += ["--snakefile", str(workflow / "Snakefile"), "--configfile", str(config)]
    clear_failures(logs)
    with subprocess.Popen(command) as snakemake:
        # Ctrl-C reaches Snakemake by itself, and it needs time to stop its jobs.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: snakemake.send_signal(number))
    if snakemake.returncode != 1:
        return snakemake.returncode if snakemake.returncode >= 0 else 1
    codes = {failure.exit_code for failure in recorded_failures(logs)}
    return codes.pop() if len(codes) == 1 else 1
