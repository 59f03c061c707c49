"""Runs the GPU's launcher against driver.cpp, in a process whose libcuda that is."""

import ctypes
from types import SimpleNamespace

import torch

from nerfcore.errors import KernelError
from nerfcore.kernels.cuda.gpu import GpuLauncher
from nerfcore.kernels.cuda.signatures import Arguments
from nerfcore.kernels.selfcheck import check_cuda, require_agreement

from support.devices import CountingEmulator

STREAM, LAUNCH_FAILED = 0x7F00_1234_5678, 719
emulator, statuses = CountingEmulator(), [0]
pointer = ctypes.c_void_p


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), pointer, pointer)
def on_launch(kernel, sizes, stream, address):
    signature = emulator.sources.signatures[kernel.decode()]
    if (stream, sizes[2:8]) != (STREAM, [1, signature.block, 1, 1, 0, 0]):
        return LAUNCH_FAILED
    arguments = Arguments(signature, emulator.device)
    arguments.address = address
    emulator._launch(signature, sizes[:2], arguments)
    return statuses[-1]


ctypes.CDLL("libcuda.so.1").set_launch_handler(on_launch)
torch.cuda.get_device_capability = lambda _: (8, 6)
torch.cuda.get_device_name = lambda _: "Stand-in"
torch.cuda.current_stream = lambda _: SimpleNamespace(cuda_stream=STREAM)
launcher = GpuLauncher(torch.device("cpu"))
launcher.memory_pressure = emulator.memory_pressure
require_agreement(list(check_cuda(launcher)), launcher.description)
print(launcher.description, f"{len(emulator.launches)} kernels agree")
statuses.append(LAUNCH_FAILED)
try:
    list(check_cuda(launcher))
except KernelError as error:
    print(error)
