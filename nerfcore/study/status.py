"""Where each stage of a study stands, by Snakemake's own plan."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nerfcore.config.folders import StudyFolder
from nerfcore.store.records import Record
from nerfcore.study.failures import Failure
from nerfcore.study.launch import workflow_folder
from nerfcore.study.logs import is_in_use, last_progress

State = Literal["done", "running", "queued", "failed", "stale", "to do"]


@dataclass(frozen=True)
class StageStatus:
    subject: str  # SCENE, SCENE/RUN, or nothing for the whole study
    stage: str
    state: State
    detail: str
    log: Path
    target: str  # that makes Snakemake run it


@dataclass(frozen=True)
class ClusterJob:
    """The job that was last submitted for a stage."""

    job_id: str
    command: str
    is_active: bool
    waiting_for: str | None  # if it is still in the queue
    failure: Failure | None


def study_status(
    config: Record, study: StudyFolder, cluster_job: Callable[[Path], ClusterJob | None] | None
) -> list[StageStatus]:
    """Every stage, by scene and run, in the order in which they run.

    `cluster_job` looks a job up by its stage's log. A local study has none.
    """
    found, seen_jobs = [], set()
    for job, is_due in _planned(config):
        log = Path(job.log[0])
        state: State = "done"
        detail = ""
        if is_due:
            submitted = cluster_job(log) if cluster_job else None
            state, detail = _unfinished(job, log, submitted)
            if submitted and state in ("running", "failed"):
                if submitted.job_id in seen_jobs:  # it is at an earlier stage of its group
                    state, detail = "queued" if state == "running" else "to do", ""
                seen_jobs.add(submitted.job_id)
        subject = "/".join(log.relative_to(study.logs).parts[:-1])
        found.append(StageStatus(subject, log.stem, state, detail, log, str(job.output[0])))
    return sorted(found, key=lambda status: (not status.subject, status.subject.split("/")))


def _unfinished(job: Any, log: Path, submitted: ClusterJob | None) -> tuple[State, str]:
    progress = last_progress(log)
    if submitted and submitted.is_active:
        parts = [f"job {submitted.job_id}", progress]
        if submitted.waiting_for is None:
            return "running", ", ".join(filter(None, parts))
        return "queued", ", ".join(filter(None, [*parts, f"waiting for {submitted.waiting_for}"]))
    if is_in_use(log):
        return "running", progress or ""
    if all(Path(output).exists() for output in job.output):
        return "stale", "its settings or inputs have changed"
    failure = Failure.read(log)
    if submitted and submitted.command == job.shellcmd:
        failure = submitted.failure
    if failure:
        return "failed", failure.message.splitlines()[-1]
    with suppress(OSError):
        if log.stat().st_size and not any(Path(output).exists() for output in job.output):
            return "failed", "It was killed, or its outputs were removed."
    return "to do", ""


def _planned(config: Record) -> Iterator[tuple[Any, bool]]:
    """Each job, inputs first, and whether it has to run."""
    from snakemake.api import SnakemakeApi
    from snakemake.settings import types
    from snakemake.settings.enums import Quietness, RerunTrigger

    with SnakemakeApi(types.OutputSettings(quiet={Quietness.ALL}, dryrun=True)) as api:
        opened = api.workflow(
            resource_settings=types.ResourceSettings(cores=1),
            config_settings=types.ConfigSettings(config=config),
            snakefile=workflow_folder() / "Snakefile",
        )
        opened.dag(types.DAGSettings(rerun_triggers={RerunTrigger.MTIME}, force_incomplete=True))
        # The API can print a DAG, but does not hand one over.
        workflow = opened._workflow
        workflow._prepare_dag(forceall=False, ignore_incomplete=True, lock_warn_only=True)
        logging.disable(logging.INFO)
        workflow._build_dag()
        for level in workflow.dag.toposorted():
            for job in sorted(level, key=lambda job: str(job.log)):
                if job.log:
                    yield job, workflow.dag.needrun(job)
