"""Running Snakemake, and reading what it did."""

import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import yaml

from support.commands import SNAKEMAKE, run

NOTHING = "Nothing to be done"


def _configured(folder, config, options):
    (folder / "my.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return [*SNAKEMAKE, *options, "--configfile", "my.yaml"]


def snakemake(folder, config, *options, expect=0):
    return run(_configured(folder, config, options), expect, cwd=folder)


@contextmanager
def killed_afterwards(folder, config, *options):
    """Snakemake, which dies with all its jobs as in a power cut."""
    with subprocess.Popen(_configured(folder, config, options), cwd=folder) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGSTOP)
            with suppress(psutil.Error):
                for job in psutil.Process(process.pid).children(recursive=True):
                    job.kill()
            process.kill()


def all_jobs(output):
    """The jobs that were run or planned, as (rule, scene, run)."""
    found = set()
    for rule, body in re.findall(
        r"^(?:local)?(?:rule|checkpoint) (\w+):\n((?:    .*\n)*)", output, re.M
    ):
        names = re.search(r"wildcards: scene=(.*?)(?:, run=(.*))?$", body, re.M)
        found.add((rule, *filter(None, names.groups() if names else ())))
    return found


def jobs(output):
    """Without those that only follow others."""
    return {
        job
        for job in all_jobs(output)
        if job[0] not in ("all", "alias", "write_report", "fly_through")
    }
