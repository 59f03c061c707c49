import pytest
import torch
from scipy.stats import kstest

from nerfcore.errors import InputError
from nerfcore.kernels import layout
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.cpu import ISA_VARIABLE, CpuKernels
from nerfcore.kernels.interface import AdamStep
from nerfcore.kernels.reference import ReferenceKernels

from support.compare import assert_close_by_column
from support.splats import random_splats

REFERENCE = ReferenceKernels()


def test_adam_is_torchs_on_the_active_columns(kernels):
    start = random_splats(1100)
    rates = torch.linspace(1e-3, 1e-1, 32).tolist()
    leaves = [start[:, i].double().requires_grad_() for i in range(32)]
    groups = [{"params": [leaf], "lr": rate} for leaf, rate in zip(leaves, rates, strict=True)]
    oracle = torch.optim.Adam(groups, betas=(0.8, 0.99), eps=1e-8)
    states = {
        back_end: [start.to(dtype, copy=True), *torch.zeros(3, 1100, 64, dtype=dtype)]
        for back_end, dtype in ((kernels, torch.float32), (REFERENCE, torch.float64))
    }
    for count in range(1, 6):
        gradient = random_splats(1100, seed=count) * 10.0**-count
        for leaf, column in zip(leaves, gradient.T, strict=False):
            leaf.grad = column.double()
        oracle.step()
        for back_end, state in states.items():
            state[1].copy_(gradient)
            back_end.adam(*state, AdamStep(count, rates, 0.8, 0.99, 1e-8))
    for values, gradient, *_ in states.values():
        assert_close_by_column(values[:, :32], torch.stack(leaves, 1).detach(), 1e-6)
        assert torch.equal(values[:, 32:].float(), start[:, 32:])
        assert not gradient[:, :32].any()


def test_sparse_adam_leaves_numbers_without_a_gradient(kernels):
    state = torch.rand(4, 50, 32, generator=torch.Generator().manual_seed(0))
    state[1] *= state[0] > 0.7
    state[1, ::3] = 0
    idle, before, expected = state[1] == 0, state.clone(), state.double()
    step = AdamStep(3, [0.1] * 32, sparse=True)
    kernels.adam(*state, step)
    REFERENCE.adam(*expected, step)
    torch.testing.assert_close(state, expected.float())
    assert torch.equal(state[:, idle], before[:, idle])
    assert (state[0] != before[0])[~idle].all()


def test_adam_leaves_splats_that_never_had_a_gradient(kernels):
    splats = random_splats(5)
    kernels.adam(splats, *torch.zeros(3, 5, 64), AdamStep(1, [0.1] * 64))
    assert torch.equal(splats, random_splats(5))


@pytest.mark.parametrize("count", [0, 37, 1500])
def test_shrink_and_perturb_match_float64(kernels, count):
    splats = random_splats(count, degree=1)
    actual, expected = torch.ones_like(splats), torch.ones_like(splats).double()
    kernels.shrink_backward(splats, 0.3, 0.7, actual)
    REFERENCE.shrink_backward(splats.double(), 0.3, 0.7, expected)
    assert_close_by_column(actual, expected, 1e-6)

    splats[:, layout.OPACITY_LOGIT] -= 4
    expected = splats.double()
    kernels.perturb(splats, 50.0, 0xDEADBEEF)
    REFERENCE.perturb(expected, 50.0, key=0xDEADBEEF)
    assert_close_by_column(splats, expected, 1e-5)


def test_perturbation_is_independent_normal_noise(kernels):
    draws = []
    for key in (1, 2):
        splats = torch.zeros(20_000, 16)
        splats[:, layout.OPACITY_LOGIT] = -50
        kernels.perturb(splats, 1 / torch.tensor(0.5).sigmoid().item(), key)
        draws += splats[:, layout.MEAN].T
    assert kstest(torch.cat(draws), "norm").pvalue > 0.01
    assert (torch.stack(draws).corrcoef() - torch.eye(6)).abs().max() < 0.03


def test_cuda_is_never_silently_replaced(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="device: cuda"):
        load_kernels("cuda", 1)


def test_the_instruction_set_can_be_pinned(monkeypatch):
    monkeypatch.setenv(ISA_VARIABLE, "baseline")
    assert CpuKernels(1).isa == "baseline"
    monkeypatch.setenv(ISA_VARIABLE, "avx1024")
    with pytest.raises(InputError, match="avx1024"):
        CpuKernels(1)
