"""Where each stage of a study stands, by Snakemake's own plan."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nerfcore.config.folders import StudyFolder
from nerfcore.errors import ClusterError
from nerfcore.slurm import slurm
from nerfcore.slurm.tickets import Ticket, job_name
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


def study_status(config: Record, study: StudyFolder) -> list[StageStatus]:
    """Scene by scene and run by run, each in the order in which its stages run."""
    jobs: dict[str, slurm.JobState] = {}
    if study.ended_jobs.is_dir() and slurm.installed():
        try:
            jobs = slurm.jobs_named(job_name(study))
        except ClusterError as error:
            print(f"warning: running jobs are not shown: {error}", file=sys.stderr)
    found, holders = [], set()
    for job, is_due in _planned(config):
        log = Path(job.log[0])
        state: State = "done"
        detail = ""
        if is_due:
            ticket = Ticket.read(log)
            state, detail = _unfinished(
                job, log, ticket, jobs.get(ticket.job_id) if ticket else None
            )
            if ticket and state in ("running", "failed"):
                if ticket.job_id in holders:  # by an earlier stage of its group
                    state, detail = "queued" if state == "running" else "to do", ""
                holders.add(ticket.job_id)
        subject = "/".join(log.relative_to(study.logs).parts[:-1])
        found.append(StageStatus(subject, log.stem, state, detail, log, str(job.output[0])))
    return sorted(found, key=lambda status: (not status.subject, status.subject.split("/")))


def _unfinished(
    job: Any, log: Path, ticket: Ticket | None, state: slurm.JobState | None
) -> tuple[State, str]:
    progress = last_progress(log)
    if ticket and state and state.active:
        parts = [f"job {ticket.job_id}", progress]
        if state.state == "PENDING":
            return "queued", ", ".join(filter(None, [*parts, f"waiting for {state.reason}"]))
        return "running", ", ".join(filter(None, parts))
    if is_in_use(log):
        return "running", progress or ""
    if all(Path(output).exists() for output in job.output):
        return "stale", "its settings or inputs have changed"
    failure = Failure.read(log)
    if ticket and ticket.command == job.shellcmd:
        failure = ticket.verdict(failure, state)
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
