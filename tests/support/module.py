"""A user's workflow that has ours as a module, with rules of its own after it."""

from support.commands import REPOSITORY

SNAKEFILE = f"""
configfile: "my.yaml"

rule all:
    input:
        "best.txt",
        "lab/results/report/index.html",

module nerf:
    snakefile:
        "{REPOSITORY}/workflow/Snakefile"
    config:
        config["nerf"]
    prefix:
        "lab"

use rule * from nerf as nerf_*

use rule train from nerf as nerf_train with:
    threads: 1

rule copy_table:
    input:
        rules.nerf_tables.output[2],
    output:
        "table.csv",
    shell:
        "cp {{input}} {{output}}"

rule best:
    input:
        "table.csv",
    output:
        "best.txt",
    run:
        with open(input[0]) as table, open(output[0], "w") as best:
            print(config["greeting"], table.readlines()[1], file=best)
"""
