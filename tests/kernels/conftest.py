import pytest

from nerfcore.kernels.cpu import CpuKernels, instruction_sets


@pytest.fixture(params=instruction_sets())
def kernels(request):
    return CpuKernels(threads=3, isa=request.param)
