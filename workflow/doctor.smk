# The jobs of `nerfcore doctor --profile`. They are submitted just as a study's are.

from pathlib import Path

from nerfcore.config.folders import StudyFolder
from nerfcore.session.rules import parameter
from nerfcore.session.session import Session

folder = StudyFolder(Path(config["output"]))
session = Session.of(workflow)
session.studies[folder.root] = None
NERFCORE = parameter(lambda wildcards: session.command())


rule all:
    input:
        folder.root / "poses.json",
        folder.root / "training.json",


rule poses:
    output:
        folder.root / "poses.json",
    log:
        folder.log("poses"),
    threads: 2
    resources:
        mem_mb=3000,
        runtime=5,
    params:
        nerfcore=NERFCORE,
    shell:
        "{params.nerfcore} probe {output:q} --device cpu --log {log:q}"


rule training:
    output:
        folder.root / "training.json",
    log:
        folder.log("training"),
    threads: 2
    resources:
        mem_mb=6000,
        runtime=10,
        nodes=config["nodes"],
        ranks_per_node=config["ranks_per_node"],
        gpus_per_rank=int(config["device"] != "cpu"),
    params:
        nerfcore=NERFCORE,
        ranks=config["nodes"] * config["ranks_per_node"],
        device=config["device"],
    shell:
        "{params.nerfcore} probe {output:q} --ranks {params.ranks} --device {params.device} --log {log:q}"


onstart:
    session.start()
