"""Running Snakemake, and reading what it did."""

import re

import yaml

from support.commands import SNAKEMAKE, run


def snakemake(folder, config, *options, expect=0):
    (folder / "my.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return run([*SNAKEMAKE, *options, "--configfile", "my.yaml"], expect, cwd=folder)


def jobs(output):
    """The jobs that were run or planned, as (rule, scene, run)."""
    found = set()
    for rule, body in re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)*)", output, re.M):
        names = re.search(r"wildcards: scene=(.*?)(?:, run=(.*))?$", body, re.M)
        found.add((rule, *filter(None, names.groups() if names else ())))
    return found - {("all",), ("alias",), ("write_report",)}
