"""Choosing a back end."""

import logging
import os
import platform
from functools import cache

import torch

from nerfcore.config import variables
from nerfcore.errors import InputError
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.cuda.emulator import Emulator
from nerfcore.kernels.cuda.gpu import GpuLauncher
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.selfcheck import check_on_first_contact

log = logging.getLogger(__name__)

EMULATOR_VARIABLE = "NERFCORE_CUDA_EMULATOR"

_serving: dict[torch.device, Kernels] = {}


def load_kernels(
    device: str, threads: int, accumulation: str = "auto", threshold: int | None = None
) -> Kernels:
    """The back end for a job, which from now on serves its device's tensors."""
    torch.set_num_threads(threads)
    kernels: Kernels
    if launcher := cuda_launcher(device):
        log.info("back end: %s (%s)", launcher.name, launcher.description)
        check_on_first_contact(launcher)
        kernels = CudaKernels(launcher, accumulation, threshold)
    else:
        kernels = _cpu(threads)
        if accumulation != "auto" or threshold is not None:
            log.warning("`gradient_accumulation` and its threshold have no effect on a CPU")
    return serve(kernels)


def serve(kernels: Kernels) -> Kernels:
    _serving[kernels.device] = kernels
    return kernels


def kernels_for(tensor: torch.Tensor) -> Kernels:
    """The back end of the tensor's device. A CPU's has as many threads as torch is using."""
    device = tensor.device
    if device not in _serving:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"there are kernels for CPUs and NVIDIA GPUs, not for {device}")
        serve(CpuKernels(1) if device.type == "cpu" else CudaKernels(_gpu(device)))
    if isinstance(kernels := _serving[device], CpuKernels):
        kernels.set_threads(torch.get_num_threads())
    return kernels


def cuda_launcher(device: str) -> Launcher | None:
    """The launcher for the setting `device` on this machine, or None for the CPU."""
    if device == "cpu":
        return None
    if device == "cuda" and os.environ.get(EMULATOR_VARIABLE):
        log.warning("%s is set: the CUDA kernels run on the CPU, slowly", EMULATOR_VARIABLE)
        return Emulator()
    if cause := why_no_gpu():
        if os.environ.get(variables.GPUS_GIVEN):
            raise InputError(
                platform.node(),
                f"this job was given a GPU, but {cause}",
                "Install a CUDA build of torch, or set `device: cpu`, or use `--profile slurm-cpu`",
            )
        if device == "cuda":
            raise InputError("`device: cuda`", cause, "Set `device: cpu` or `device: auto`")
        return None
    return _gpu(torch.device("cuda", torch.cuda.current_device()))


def why_no_gpu() -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    return None if torch.cuda.is_available() else "torch finds no GPU on this machine"


def _cpu(threads: int) -> CpuKernels:
    kernels = CpuKernels(threads)
    log.info("back end: cpu (%s), %d threads", kernels.isa, threads)
    return kernels


@cache
def _gpu(device: torch.device) -> GpuLauncher:
    return GpuLauncher(device)
