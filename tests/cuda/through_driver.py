"""Runs the GPU's launcher against driver.cpp, in a process whose libcuda that is."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch

from nerfcore.errors import KernelError
from nerfcore.kernels.cuda.gpu import GpuLauncher
from nerfcore.kernels.cuda.signatures import Arguments
from nerfcore.kernels.selfcheck import check_cuda, require_agreement

from support.devices import CountingEmulator

LAUNCH_FAILED = 719
emulator, statuses, streams = CountingEmulator(), [0], [0x7F00_1234_5678]
pointer = ctypes.c_void_p


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), pointer, pointer)
def on_launch(kernel, sizes, stream, address):
    signature = emulator.sources.signatures[kernel.decode()]
    if (stream or 0, sizes[2:8]) != (streams[-1], [1, signature.block, 1, 1, 0, 0]):
        return LAUNCH_FAILED
    arguments = Arguments(signature, emulator.device)
    arguments.address = address
    emulator._launch(signature, sizes[:2], arguments)
    return statuses[-1]


driver = ctypes.CDLL("libcuda.so.1")
driver.set_launch_handler(on_launch)
torch.cuda.get_device_capability = lambda _: (8, 6)
torch.cuda.get_device_name = lambda _: "Stand-in"
torch.cuda.current_stream = lambda _: SimpleNamespace(cuda_stream=streams[-1])
torch._C._cuda_getCurrentRawStream = lambda _: streams[-1]
launcher = GpuLauncher(torch.device("cpu"))
launcher.memory_pressure = emulator.memory_pressure
require_agreement(list(check_cuda(launcher)), launcher.description)
print(launcher.description, f"{len(emulator.launches)} kernels agree")


def pushes_and_depth():
    before = driver.context_pushes()
    launcher("bounding_spheres", 1, torch.zeros(1, 16), None, 1, 4, torch.zeros(4, 1), 1)
    return driver.context_pushes() - before, driver.context_depth()


streams.append(0)
driver.enter_context(False)
print("in another GPU's context:", pushes_and_depth())
driver.enter_context(True)
print("in its own:", pushes_and_depth())
with ThreadPoolExecutor(1) as pool:
    print("on a new thread:", pool.submit(pushes_and_depth).result())
statuses.append(LAUNCH_FAILED)
try:
    list(check_cuda(launcher))
except KernelError as error:
    print(error)
