# The jobs of `nerfcore doctor --profile`. They are submitted just as a study's are.

from pathlib import Path

from nerfcore.session import Session
from nerfcore.config.folders import StudyFolder
from nerfcore.study.launch import NERFCORE

folder = StudyFolder(Path(config["output"]))
session = Session(workflow, folder)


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
    shell:
        "{NERFCORE} probe {output:q} --device cpu --log {log:q}"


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
        ranks=config["nodes"] * config["ranks_per_node"],
        device=config["device"],
    shell:
        "{NERFCORE} probe {output:q} --ranks {params.ranks} --device {params.device} --log {log:q}"


onstart:
    session.start({})


onerror:
    session.explain_failures()
