from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from nerfcore.errors import InputError
from nerfcore.kernels import layout
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.cpu import ISA_VARIABLE, CpuKernels
from nerfcore.kernels.interface import AdamStep, Tally
from nerfcore.kernels.reference import ReferenceKernels

from support.compare import assert_close_by_column
from support.splats import degenerate_splats, random_splats, tilted_camera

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


@pytest.mark.parametrize("degree", [1, 3])
def test_shared_moments_follow_their_formula(kernels, degree):
    start, end = random_splats(40, degree), layout.columns(degree)
    rates, values = np.linspace(0.01, 0.1, start.shape[1]), start.clone()
    moments, plain = torch.zeros(2, 40, 16), [start.clone(), *torch.zeros(3, *start.shape)]
    expected, second = start.double().numpy(), 0
    for count in range(1, 4):
        gradient = random_splats(40, degree, seed=count)
        grads = gradient.double().numpy()[:, 14:end]
        second = 0.99 * second + 0.01 * np.square(grads).mean(1, keepdims=True)
        expected[:, 14:end] -= rates[14:end] * grads / np.sqrt(second / (1 - 0.99**count))
        step = AdamStep(count, rates.tolist(), 0.8, 0.99)
        plain[1].copy_(gradient)
        kernels.adam(*plain, step)
        kernels.adam(values, gradient, *moments, replace(step, shared=end - 14))
        assert not gradient.any()
    np.testing.assert_allclose(values[:, 14:], expected[:, 14:], atol=1e-5)
    torch.testing.assert_close(values[:, :14], plain[0][:, :14])


@pytest.mark.parametrize("degree", [0, 2, 3])
@pytest.mark.parametrize(
    ("sparse", "shared"), [(False, False), (True, False), (True, True), (False, True)]
)
def test_the_fused_update_matches_float64(kernels, degree, sparse, shared):
    camera, start = tilted_camera(), random_splats(300)
    indices = torch.arange(1, 300, 2) if sparse else None
    projected = REFERENCE.project(start, camera, degree, indices)
    d_projected = random_splats(len(projected), 0, seed=1)[:, :12] * (
        projected[:, layout.OPACITY, None] > 0
    )
    d_projected[::5] = 0
    moments = torch.rand(2, 300, 16 if shared else 64, generator=torch.Generator().manual_seed(0))
    if not shared:
        moments[..., layout.columns(degree) :] = 0  # as no gradient has reached those yet
    rates = np.linspace(0.01, 0.1, layout.padded_columns(degree)).tolist()
    step = AdamStep(3, rates, sparse=sparse, shared=45 * shared)
    results = []
    for back_end, dtype in ((kernels, torch.float32), (REFERENCE, torch.float64)):
        splats, own = start.to(dtype, copy=True), moments.to(dtype, copy=True)
        spheres = splats.new_empty(4, 300)
        back_end.bounding_spheres(splats, spheres)
        view = camera, degree, d_projected.to(dtype)
        back_end.project_update(splats, *view, tuple(own), step, indices, spheres)
        results.append(torch.cat([splats - start, *own, spheres.T], 1))
    assert results[1][:, :3].any(1).sum() > 50
    assert_close_by_column(*results, 2e-4)


def test_culling_keeps_what_is_visible_to_any_camera_and_what_is_not_finite(kernels):
    cameras = [tilted_camera(), replace(tilted_camera(), cx=-40)]
    splats = torch.cat([random_splats(20_003, spread=6), degenerate_splats(cameras[0])])
    spheres = torch.empty(4, len(splats))
    splats[7, layout.MEAN] = torch.nan
    kernels.bounding_spheres(splats, spheres)
    indices = kernels.cull(spheres, cameras)
    views = [REFERENCE.project(splats[8:].double(), camera, 0) for camera in cameras]
    visible = 8 + sum(projected[:, layout.OPACITY] for projected in views).nonzero()[:, 0]
    assert torch.isin(visible, indices).all()
    assert 7 in indices
    assert (indices.diff() > 0).all()
    assert len(indices) < 1.5 * len(visible)


def test_a_view_is_tallied(kernels):
    projected, d_projected = torch.zeros(2, 2, layout.PROJECTED_COLUMNS)
    projected[0, layout.OPACITY], d_projected[0, layout.WEIGHT :] = 0.1, torch.tensor([7, 1.5, -1])
    tally = Tally(*torch.ones(3, 4))
    kernels.tally_view(
        tally, projected, d_projected, layout.ABSGRAD, (2, 4, 3), torch.tensor([2, 0])
    )
    assert [total.tolist() for total in vars(tally).values()] == [[1, 1, n, 1] for n in (6, 2, 22)]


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
