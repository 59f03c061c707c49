"""One run of Snakemake on a study: its lock, its executor, and the jobs that earlier ones left."""

import atexit
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from nerfcore.config import variables
from nerfcore.config.folders import StudyFolder
from nerfcore.config.run import Run
from nerfcore.errors import ClusterError, InputError
from nerfcore.slurm import slurm
from nerfcore.slurm.executor import Executor
from nerfcore.slurm.profiles import SITE_FILE, read_site, site_files
from nerfcore.slurm.tickets import job_name
from nerfcore.store.locks import try_lock
from nerfcore.study.failures import recorded_failures
from nerfcore.study.launch import one_message
from nerfcore.study.lifeline import also_on_sigterm, terminate_children
from nerfcore.study.logs import keep_earlier_attempt

_SECONDS_BETWEEN_LOOKS = 2


class Session:
    def __init__(self, workflow: Any, study: StudyFolder) -> None:
        """For the Snakefile, which is read before Snakemake makes its executor."""
        self._workflow, self._study = workflow, study
        self._executor: Executor | None = None
        files = site_files(sys.argv[1:])
        self._has_site = bool(files)
        self.site_source = str(files[-1]) if files else SITE_FILE
        with one_message():
            self.site = read_site(files)
        session = self

        class OurExecutor(Executor):
            def __init__(self, workflow: Any, logger: Any) -> None:
                with one_message():
                    super().__init__(workflow, logger, study, session.site, session.site_source)
                session._executor = self

        # Under the plugin's own name, so that its options and anyone's profile for it still apply.
        ExecutorPluginRegistry().get_plugin("slurm").executor = OurExecutor

    def group(self, name: str | None) -> str | None:
        """Stages share a job on a cluster alone. A dry run knows of one only by its profile."""
        executor = self._workflow.executor_plugin
        on_cluster = (
            self._has_site if self._workflow.dryrun else executor and executor.name == "slurm"
        )
        return name if on_cluster else None

    def gives_gpu(self, device: str) -> bool:
        """Whether a job can count on one. Without a cluster, none is promised."""
        return self._executor is not None and self.site.gpus and device != "cpu"

    def start(self, runs: Mapping[str, Run]) -> None:
        """Called once, just before the first job. The lock lasts as long as this process."""
        with one_message():
            self._lock = try_lock(self._study.internal / "lock")
            if self._lock is None:
                raise InputError(
                    self._study.root,
                    "another Snakemake is running a study in this folder",
                    "Wait for it, stop it, or choose another `output`",
                )
            for name, run in runs.items():
                if self._executor and run.device == "cuda" and not self.site.gpus:
                    raise InputError(
                        self.site_source,
                        f"this profile asks for no GPUs, and the run `{name}` has `device: cuda`",
                        "Use `--profile slurm`, or change the run's `device`",
                    )
            self._settle_orphans()
        self._earlier_failures = recorded_failures(self._study.logs)
        adopted = self._executor.adopted_logs if self._executor else set()
        for job in self._workflow.dag.needrun_jobs():
            for log in {Path(name) for name in job.log} - adopted:
                keep_earlier_attempt(log)
        os.environ[variables.IN_STUDY] = "1"
        also_on_sigterm(self._stop_jobs)

    def _settle_orphans(self) -> None:
        """Those that do what we would ask for keep their place. All others must be gone."""
        was_on_cluster = self._study.ended_jobs.is_dir() and slurm.installed()
        active = self._active_jobs() if self._executor or was_on_cluster else set()
        unwanted = active - (self._executor.prepare(active) if self._executor else set())
        if unwanted:
            print(
                f"Cancelling {', '.join(sorted(unwanted))}, left by an earlier run.",
                file=sys.stderr,
            )
            slurm.cancel(unwanted)
        while unwanted and unwanted & self._active_jobs():
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _active_jobs(self) -> set[str]:
        jobs = slurm.jobs_named(job_name(self._study))
        return {job_id for job_id, job in jobs.items() if job.active}

    def _stop_jobs(self) -> None:
        terminate_children()
        if self._executor:
            with suppress(ClusterError):
                slurm.cancel(self._active_jobs())

    def explain_failures(self) -> None:
        """Each cause once and last of all, where Snakemake's own report cannot bury it."""
        failures = [
            f for f in recorded_failures(self._study.logs) if f not in self._earlier_failures
        ]
        failures += self._executor.unrecorded if self._executor else []
        for message in dict.fromkeys(failure.message for failure in failures):
            atexit.register(print, f"error: {message}", file=sys.stderr)
