import pytest

from nerfcore.kernels.cpu import CpuKernels, instruction_sets
from nerfcore.kernels.cuda.accumulation import VARIANTS

from support.devices import cuda_kernels


def _with_cuda(variants):
    cuda = [pytest.param(name, marks=pytest.mark.cuda, id=f"cuda-{name}") for name in variants]

    @pytest.fixture(params=[*instruction_sets(), *cuda])
    def back_end(request):
        name = request.param
        return cuda_kernels(name) if name in VARIANTS else CpuKernels(threads=3, isa=name)

    return back_end


kernels = _with_cuda(["butterfly"])
blend_kernels = _with_cuda(VARIANTS)
hash_kernels = _with_cuda(VARIANTS[:3])


@pytest.fixture(params=instruction_sets())
def cpu_kernels(request):
    return CpuKernels(threads=3, isa=request.param)
