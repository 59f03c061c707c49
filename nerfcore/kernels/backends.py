"""Choosing a back end."""

import logging
from functools import cache

import torch

from nerfcore.errors import InputError
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.interface import Kernels

log = logging.getLogger(__name__)


def load_kernels(device: str, threads: int) -> Kernels:
    if device == "cuda":
        cause = (
            "this version has kernels for CPUs only"
            if torch.cuda.is_available()
            else "torch finds no GPU on this machine"
        )
        raise InputError("`device: cuda`", cause, "Set `device: cpu` or `device: auto`")
    if device == "auto" and torch.cuda.is_available():
        log.warning("this version has kernels for CPUs only, so the GPU stays idle")
    torch.set_num_threads(threads)
    kernels = _cpu()
    kernels.set_threads(threads)
    log.info("back end: cpu (%s), %d threads", kernels.isa, threads)
    return kernels


def kernels_for(tensor: torch.Tensor) -> Kernels:
    """The back end of the tensor's device, on as many threads as torch is using."""
    if tensor.device.type != "cpu":
        raise ValueError(f"this version has kernels for CPUs only, not for {tensor.device}")
    kernels = _cpu()
    kernels.set_threads(torch.get_num_threads())
    return kernels


@cache
def _cpu() -> CpuKernels:
    return CpuKernels(threads=1)
