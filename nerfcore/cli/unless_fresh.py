"""`--unless-fresh`: for a job that follows an earlier stage which gave what it gave before."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from nerfcore.cli.job import job
from nerfcore.config.folders import RunFolder, SceneFolder, Segment
from nerfcore.freshness.runs import RunRecords
from nerfcore.freshness.scenes import SceneRecords
from nerfcore.freshness.wanted import RunFiles, WantedRun
from nerfcore.methods.interface import Method
from nerfcore.store.atomic import write_text

UnlessFresh = Annotated[
    bool, typer.Option("--unless-fresh", help="Leave a model that was made from the same inputs.")
]


def keep_if_fresh(
    scene: SceneFolder, folder: RunFolder, run: Method, log: Path | None, segment: Segment = None
) -> bool:
    """Whether the job is done with that. A fresh fused model needs no segment."""
    if (manifest := SceneRecords(scene).manifest) is None:
        return False
    whole, wanted = RunRecords(folder, manifest), (WantedRun.of(run), RunFiles.of(run, scene))
    own = folder if segment is None else folder.segment(segment)
    if own.is_restarting or (
        whole.why_train(*wanted)
        and (segment is None or RunRecords(own, manifest).why_train(*wanted, whole.partition))
    ):
        return False
    with job(None, log):
        logging.getLogger(__name__).info("the model is fresh, and stays as it is")
        for output in (run.model_file(own), own.training):
            if not output.exists():  # a deleted segment's, without which Snakemake fails the job
                write_text(output, "")
    return True
