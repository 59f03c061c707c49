"""`nerfcore doctor`."""

import platform
from importlib import metadata
from typing import Annotated

import typer

import nerfcore
from nerfcore.cli.options import allotted_threads
from nerfcore.config.run import Run

_PACKAGES = "torch", "numpy", "h5py", "pycolmap", "snakemake", "cuda-bindings"


def doctor(
    device: Annotated[str, typer.Option(help="auto, cpu or cuda, as in a run.")] = "auto",
) -> None:
    """Show the versions and the back end, and check every kernel's results."""
    device = Run.parse({"device": device}, "--device").device
    _show("nerfcore", nerfcore.__version__)
    _show("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in _PACKAGES:
        _show(package, _version(package))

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


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
