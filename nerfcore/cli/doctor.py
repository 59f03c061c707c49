"""`nerfcore doctor`."""

import json
import platform
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import nerfcore
from nerfcore.cli.job import job
from nerfcore.cli.options import Device, Log, allotted_threads
from nerfcore.config.run import Run
from nerfcore.errors import InputError
from nerfcore.provenance import PACKAGES, package_version
from nerfcore.study.launch import find_profile, run_snakemake, workflow_folder


def doctor(
    context: typer.Context,
    device: Device = "auto",
    profile: Annotated[
        str | None, typer.Option(help="Check a cluster instead, with two small jobs.")
    ] = None,
    out: Annotated[Path, typer.Option(help="With --profile: where outputs will go.")] = Path(),
) -> None:
    """Show the versions and the back end, and check every kernel's results."""
    if context.args and not profile:
        raise InputError(context.args[0], "no such option", "See `nerfcore doctor --help`")
    device = Run.parse({"device": device}, "--device").device
    _show("nerfcore", nerfcore.__version__)
    _show("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in PACKAGES:
        _show(package, package_version(package) or "not installed")
    if profile:
        _check_cluster(profile, device, out, context.args)
    else:
        _check_kernels(device)


def _check_cluster(profile: str, device: str, out: Path, options: list[str]) -> None:
    from nerfcore.slurm.checkup import Checkup

    if not find_profile(profile):
        raise InputError(profile, "no such profile", "Use `slurm`, `slurm-cpu` or a folder")
    checkup = Checkup(profile, device, out)
    for name, finding in checkup.before_jobs():
        _show(name, finding)
    print("\nWaiting for two small jobs.", flush=True)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(checkup.config, file)
        file.flush()
        options = [*options, "--profile", profile, "--retries=0", "--quiet", "all"]
        options += ["--workflow-profile", str(workflow_folder() / "profiles/default/config.yaml")]
        code = run_snakemake(Path(file.name), checkup.folder, options, "workflow/doctor.smk")
    if code:
        print(f"The jobs' logs are in {checkup.folder}.")
        raise typer.Exit(code)
    for name, finding in checkup.after_jobs():
        _show(name, finding)
    print("\nThe cluster is ready.")


def probe(record: Path, ranks: int = 1, device: Device = "auto", log: Log = None) -> None:
    """A job of `doctor --profile`."""
    from nerfcore.slurm.probe import probe

    with job(None, log, None) as this:
        probe(record, ranks, device, this.threads)


def _check_kernels(device: str) -> None:
    from nerfcore.kernels import selfcheck
    from nerfcore.kernels.backends import cuda_launcher, why_no_gpu
    from nerfcore.kernels.cpu import CpuKernels, instruction_sets
    from nerfcore.kernels.cuda.sources import cache_folder

    threads, launcher = allotted_threads(), cuda_launcher(device)
    cpu = CpuKernels(threads) if instruction_sets() or launcher is None else None
    offered = ", ".join(instruction_sets())
    _show("CPU", f"{cpu.isa} (of {offered}), {threads} threads" if cpu else "kernels not built")
    _show("GPU", launcher.description if launcher else why_no_gpu() or "not asked for")
    _show("back end", launcher.name if launcher else "cpu")
    checks = {"this CPU": ("reference", selfcheck.check_cpu(cpu))} if cpu else {}
    if launcher:
        _show("kernel cache", str(cache_folder()))
        checks[launcher.description] = selfcheck.cuda_oracle().name, selfcheck.check_cuda(launcher)

    for subject, (oracle, pending) in checks.items():
        print(f"\nThe kernels on {subject}, and how far they differ from the {oracle} ones:")
        findings = []
        for finding in pending:
            print(f"  {finding}", flush=True)
            findings.append(finding)
        selfcheck.require_agreement(findings, subject)


def _show(name: str, value: str) -> None:
    print(f"{name:15}{value}", flush=True)
