import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.kernels import layout
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.methods.splat.densify.base import Shares
from nerfcore.methods.splat.densify.classic import ClassicDensifier
from nerfcore.methods.splat.densify.error import ErrorDensifier
from nerfcore.methods.splat.densify.mcmc import McmcDensifier, shared_among
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.optimizer import SplatOptimizer
from nerfcore.methods.splat.schedule import DensifyWindow, active_degree, position_rate
from nerfcore.schedule import passes

from support.splats import random_splats, tilted_camera

KERNELS = CpuKernels(threads=2)
DUE = range(599, 600)


def densifier(kind, count, **keys):
    """Splats whose red channel is their first index, with moments of one."""
    splats = Splats(random_splats(count, degree=0), 0)
    splats.harmonics[:, 0, 0] = torch.arange(count)
    splats.log_scales.fill_(-6)
    splats.opacity_logits.fill_(0)
    run = SplatMethod(sh_degree=0, **keys)
    optimizer = SplatOptimizer(splats, run, 1.0, KERNELS)
    optimizer.first.fill_(1)
    optimizer.second.fill_(1)
    shares = Shares()
    shares.recount(count)
    return kind(optimizer, run, 1.0, KERNELS, shares), optimizer


def origins(optimizer):
    return optimizer.splats.harmonics[:, 0, 0].int().tolist()


def pull(classic, strengths, steps=DUE):
    """In halves of the image, as the threshold is."""
    d_screen = torch.zeros(len(strengths), layout.PROJECTED_COLUMNS)
    d_screen[:, 1] = d_screen[:, -1] = torch.tensor(strengths) / 25 / len(steps)
    screen = 0.3 * (d_screen[:, 1:2] > 0).expand_as(d_screen)
    if wanted := classic.tally_for(steps):
        view = screen, d_screen, wanted.columns, wanted.factors(tilted_camera(200, 50))
        classic.kernels.tally_view(wanted.tally, *view)


@pytest.mark.parametrize("steps", [DUE, range(596, 604)])
def test_classic_clones_the_small_splits_the_large_and_prunes_the_faint(steps):
    classic, optimizer = densifier(ClassicDensifier, 4)
    optimizer.splats.log_scales[2] = -3
    optimizer.splats.opacity_logits[3] = -6
    before = Splats(optimizer.splats.parameters.clone(), 0)
    pull(classic, [1.9e-4, 2.1e-4, 2.1e-4, 1], steps)
    pull(classic, [1.9e-4, 0, 0, 0], steps)  # a view that misses a splat does not count for it
    classic.after_update(steps)

    after = optimizer.splats
    assert origins(optimizer) == [0, 1, 1, 2, 2]
    assert after.parameters[:3].equal(before.parameters[[0, 1, 1]])
    torch.testing.assert_close(after.log_scales[3:].exp() * 1.6, before.log_scales[[2, 2]].exp())
    assert optimizer.first[:, 0].tolist() == optimizer.second[:, 0].tolist() == [1, 1, 0, 0, 0]


def test_the_halves_of_split_splats_are_drawn_from_them():
    classic, optimizer = densifier(ClassicDensifier, 5000)
    splats = optimizer.splats
    splats.means.fill_(0)
    splats.log_scales[:] = torch.tensor([0.09, 0.03, 0.01]).log()
    splats.rotations[:] = torch.tensor([0.5, 0.5, 0.5, 0.5])  # x to y, y to z, z to x
    pull(classic, [1.0] * 5000)
    classic.after_update(DUE)
    np.testing.assert_allclose(optimizer.splats.means.std(0), [0.01, 0.09, 0.03], rtol=0.03)


def test_under_the_cap_the_strongest_pulls_go_first():
    classic, optimizer = densifier(ClassicDensifier, 4, max_gaussians=6)
    pull(classic, [0.1, 0.4, 0.2, 0.3])
    classic.after_update(DUE)
    assert origins(optimizer) == [0, 1, 2, 3, 1, 3]


def test_paced_growth_reaches_the_cap_evenly():
    keys = {"steps": 2000, "max_gaussians": 300, "densify_paced": True, "opacity_resets": 0}
    classic, optimizer = densifier(ClassicDensifier, 100, **keys)
    counts = []
    for step in range(100, 1101, 100):
        pull(classic, [1.0] * len(optimizer.splats), range(step - 1, step))
        classic.after_update(range(step - 1, step))
        counts.append(len(optimizer.splats))
    assert counts == [*range(120, 301, 20), 300]


def test_error_splits_what_sums_to_most_over_the_views_and_prunes_the_faint():
    error, optimizer = densifier(ErrorDensifier, 4, steps=1200, max_gaussians=4)
    optimizer.splats.opacity_logits[0] = -6
    pull(error, [9, 0.3, 0.5, 0.1])
    pull(error, [9, 0.3, 0, 0.1])
    error.after_update(DUE)
    assert origins(optimizer) == [1, 1, 2, 3]
    assert optimizer.first[:, 0].tolist() == [0, 0, 1, 1]


def test_a_long_axis_split_keeps_the_centre_and_about_the_spread():
    error, optimizer = densifier(ErrorDensifier, 2, steps=1200)
    splats = optimizer.splats
    splats.log_scales[:] = torch.tensor([0.03, 0.09, 0.01]).log()
    splats.rotations[:] = torch.tensor([0.5, 0.5, 0.5, 0.5])  # x to y, y to z, z to x
    center = splats.means[0].clone()
    pull(error, [1.0, 0])
    error.after_update(DUE)
    halves = Splats(optimizer.splats.parameters[:2], 0)
    np.testing.assert_allclose(halves.means - center, [[0, 0, 0.1215], [0, 0, -0.1215]], atol=1e-6)
    np.testing.assert_allclose(halves.log_scales.exp(), [[0.02679, 0.0495, 0.00893]] * 2, rtol=1e-5)
    np.testing.assert_allclose(halves.opacity_logits.sigmoid(), 0.3, rtol=1e-5)


def test_error_reaches_the_cap_evenly():
    error, optimizer = densifier(ErrorDensifier, 100, steps=2000, max_gaussians=300)
    counts = []
    for step in range(100, 1101, 100):
        optimizer.splats.opacity_logits.fill_(0)
        pull(error, [1.0] * len(optimizer.splats), range(step - 1, step))
        error.after_update(range(step - 1, step))
        counts.append(len(optimizer.splats))
    assert counts == [*range(120, 301, 20), 300]


def test_the_paper_recipe_resets_opacity_when_the_paper_does():
    classic, optimizer = densifier(ClassicDensifier, 2)
    resets = []
    for step in range(100, 30_001, 100):
        optimizer.splats.opacity_logits.fill_(0)
        classic.after_update(range(step - 1, step))
        if optimizer.splats.opacity_logits.sigmoid().max() < 0.0101:
            resets.append(step)
    assert resets == [3000, 6000, 9000, 12_000]


@given(opacity=st.floats(0.006, 0.9999), copies=st.integers(1, 51))
def test_mcmc_copies_look_like_their_source(opacity, copies):
    shared, factor = shared_among(
        torch.tensor([opacity], dtype=torch.float64), torch.tensor([copies])
    )
    x = np.linspace(-12, 12, 4001)
    together = 1 - (1 - shared.item() * np.exp(-0.5 * (x / factor.item()) ** 2)) ** copies
    assert together.max() == pytest.approx(opacity)
    assert together.sum() == pytest.approx(opacity * np.exp(-0.5 * x**2).sum(), rel=1e-6)


@pytest.mark.parametrize(("cap", "total"), [(10**6, 2100), (2030, 2030)])
def test_mcmc_moves_the_dead_to_the_living_by_opacity(cap, total):
    mcmc, optimizer = densifier(McmcDensifier, 2000, densify="mcmc", max_gaussians=cap)
    optimizer.splats.opacity_logits[:] = torch.tensor([0.8, 0.2, 1e-3, 1e-3]).logit().repeat(500)
    mcmc.after_update(DUE)
    kinds = np.bincount(np.array(origins(optimizer)) % 4, minlength=4)
    assert kinds.sum() == total
    assert kinds[2] == kinds[3] == 0
    assert (kinds[0] - 500) / (total - 1000) == pytest.approx(0.8, abs=0.04)


@given(batch=st.integers(1, 40), period=st.integers(40, 100))
def test_a_periodic_event_fires_as_often_at_any_batch_size(batch, period):
    schedule = [range(at, min(at + batch, 1000)) for at in range(0, 1000, batch)]
    assert sum(passes(steps, period) for steps in schedule) == 1000 // period


@pytest.mark.parametrize("steps", [300, 30_000])
def test_schedules_stretch_to_fit(steps):
    run = SplatMethod(steps=steps)
    assert [active_degree(run, steps * n // 30) for n in range(5)] == [0, 1, 2, 3, 3]
    assert position_rate(run, steps // 2) == pytest.approx(1.6e-5)
    window = DensifyWindow(run, default_until=0.5)
    due = [step + 1 for step in range(steps) if window.is_due(range(step, step + 1))]
    assert len(due) >= 10
    assert due[-1] == steps // 2


def test_a_batch_scales_adam_by_the_square_root_rule():
    _, optimizer = densifier(ClassicDensifier, 1, batch_size=4)
    optimizer.forget(slice(None))
    optimizer.gradient.fill_(1)
    optimizer.update(range(4))
    assert optimizer.splats.opacity_logits.item() == pytest.approx(-0.05 * 2, rel=1e-4)
    assert optimizer.first[0, 0].item() == pytest.approx(1 - 0.9**4)
    assert optimizer.second[0, 0].item() == pytest.approx(1 - 0.999**4, rel=1e-4)
