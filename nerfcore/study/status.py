"""Where each stage of a study stands."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nerfcore.study.failures import Failure
from nerfcore.study.logs import is_in_use, last_progress, was_killed
from nerfcore.study.plan import Plan
from nerfcore.study.stages import Stage, Stages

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
    submitted: float
    is_active: bool
    waiting_for: str | None  # if it is still in the queue
    failure: Failure | None


def study_status(
    plan: Plan, cluster_job: Callable[[Path], ClusterJob | None] | None
) -> list[StageStatus]:
    """Every stage, by scene and run, in the order in which they run.

    `cluster_job` looks a job up by its stage's log. A local study has none.
    """
    stages = list(Stages(plan).in_order())
    due = {stage for stage in stages if stage.is_due}
    for stage in reversed(stages):  # what was deleted is made again for a stage that needs it
        due |= {need for need in stage.needs if stage in due and not need.outputs[0].exists()}
    found, seen_jobs = [], set()
    for stage in stages:
        log = plan.folder.log(stage.name, *stage.subject)
        if stage.name == "import" and not log.exists():  # rule `map` serves a scene just fetched
            log = next(log.parent.glob("map.log"), log)
        state: State = "done"
        detail = ""
        if stage in due:
            submitted = cluster_job(log) if cluster_job else None
            state, detail = _unfinished(stage, log, submitted)
            if submitted and state in ("running", "failed"):
                if submitted.job_id in seen_jobs:  # it is at an earlier stage of its group
                    state, detail = "queued" if state == "running" else "to do", ""
                seen_jobs.add(submitted.job_id)
        subject, target = "/".join(stage.subject), str(stage.outputs[0])
        found.append(StageStatus(subject, stage.name, state, detail, log, target))
    return sorted(found, key=lambda status: (not status.subject, status.subject.split("/")))


def _unfinished(stage: Stage, log: Path, submitted: ClusterJob | None) -> tuple[State, str]:
    progress = last_progress(log)
    if submitted and submitted.is_active:
        parts = [f"job {submitted.job_id}", progress]
        if submitted.waiting_for is None:
            return "running", ", ".join(filter(None, parts))
        return "queued", ", ".join(filter(None, [*parts, f"waiting for {submitted.waiting_for}"]))
    if is_in_use(log):
        return "running", progress or ""
    failure, last_result = Failure.read(log), None
    with suppress(OSError):
        last_result = stage.outputs[0].stat().st_mtime
    if submitted and submitted.submitted > (last_result or 0):
        failure = submitted.failure or failure
    if failure:
        return "failed", failure.message.splitlines()[-1]
    if was_killed(log):
        return "failed", f"It was killed at {progress}." if progress else "It was killed."
    if last_result is None and not any(path.exists() for path in stage.outputs):
        return "to do", ""
    return "stale", _cause(stage)


def _cause(stage: Stage) -> str:
    earlier = next((need for need in stage.needs if need.is_due), None)
    if earlier and earlier.subject == stage.subject:
        return _cause(earlier)
    return stage.reason or "an earlier stage has to run"
