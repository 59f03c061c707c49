"""One run of Snakemake on a study: its lock, its logs, and its cluster if it has one.

`nerfcore.slurm` is imported only once Snakemake asks for its SLURM executor, or for an output
folder that has been on a cluster and may still have jobs there.
"""

import atexit
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from nerfcore.config import variables
from nerfcore.config.folders import StudyFolder
from nerfcore.config.run import Run
from nerfcore.errors import InputError
from nerfcore.store.locks import try_lock
from nerfcore.study.failures import recorded_failures
from nerfcore.study.launch import one_message
from nerfcore.study.lifeline import also_on_sigterm, terminate_children
from nerfcore.study.logs import keep_earlier_attempt
from nerfcore.study.profiles import SITE_FILE, read_site, site_files

if TYPE_CHECKING:
    from nerfcore.slurm.executor import Executor


class Session:
    def __init__(self, workflow: Any, study: StudyFolder) -> None:
        """Made by the Snakefile, which Snakemake reads before it chooses an executor."""
        self._workflow, self._study = workflow, study
        self._executor: Executor | None = None
        files = site_files(sys.argv[1:])
        self._has_site = bool(files)
        self.site_source = str(files[-1]) if files else SITE_FILE
        with one_message():
            self.site = read_site(files)
        new_executor = self._new_executor

        class LazyExecutor:  # Snakemake needs a class here, not a function
            def __new__(cls, workflow: Any, logger: Any) -> Any:
                return new_executor(workflow, logger)

        # Under the plugin's own name, so that its options and anyone's profile for it still apply.
        ExecutorPluginRegistry().get_plugin("slurm").executor = LazyExecutor

    def _new_executor(self, workflow: Any, logger: Any) -> "Executor":
        from nerfcore.slurm.executor import Executor

        with one_message():
            self._executor = Executor(workflow, logger, self._study, self.site, self.site_source)
        return self._executor

    def group(self, name: str | None) -> str | None:
        """The job group `name` on a cluster, and None elsewhere. A dry run goes by the profile."""
        executor = self._workflow.executor_plugin
        on_cluster = (
            self._has_site if self._workflow.dryrun else executor and executor.name == "slurm"
        )
        return name if on_cluster else None

    def gives_gpu(self, device: str) -> bool:
        """Whether a job is sure to get a GPU, which only a cluster can promise."""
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
            if self._executor or self._study.ended_jobs.is_dir():
                from nerfcore.slurm.orphans import adopt_or_cancel

                adopt_or_cancel(self._study, self._executor)
        self._earlier_failures = recorded_failures(self._study.logs)
        adopted = self._executor.adopted_logs if self._executor else set()
        for job in self._workflow.dag.needrun_jobs():
            for log in {Path(name) for name in job.log} - adopted:
                keep_earlier_attempt(log)
        os.environ[variables.IN_STUDY] = "1"
        also_on_sigterm(self._stop_jobs)

    def _stop_jobs(self) -> None:
        terminate_children()
        if self._executor:
            self._executor.cancel_study()

    def explain_failures(self) -> None:
        """Print each new failure's message once, at exit, after Snakemake's own long report."""
        failures = [
            f for f in recorded_failures(self._study.logs) if f not in self._earlier_failures
        ]
        failures += self._executor.unrecorded if self._executor else []
        for message in dict.fromkeys(failure.message for failure in failures):
            atexit.register(print, f"error: {message}", file=sys.stderr)
