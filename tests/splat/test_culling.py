from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.splat.culling import Culler, morton_order
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep

from support.splats import degenerate_splats, random_splats


def inside_a_crowd(seed, fov):
    random = np.random.default_rng(seed)
    camera = Camera.looking_at(*random.normal(0, 10, (2, 3)), size=(64, 40), fov=fov)
    camera = replace(camera, cx=random.uniform(10, 54), cy=random.uniform(5, 35))
    crowd = random_splats(40_001, degree=3, seed=seed, spread=30, log_scale=-1.5)
    return torch.cat([crowd, degenerate_splats(camera)]), camera


@given(seed=st.integers(0, 1000), fov=st.floats(5, 40))
def test_no_splat_that_is_drawn_is_culled(seed, fov):
    table, camera = inside_a_crowd(seed, fov)
    rows = Culler(CpuKernels(2)).in_view(table, [camera])
    drawn = CpuKernels(2).project(table, camera, 0)[:, layout.OPACITY].nonzero()[:, 0]
    assert (rows.diff() > 0).all()
    assert torch.isin(drawn, rows).all()
    assert len(rows) < 3 * len(drawn) + 100


def test_culling_pauses_while_it_saves_nothing_and_then_looks_afresh():
    table, culler = random_splats(500, spread=0.2), Culler(CpuKernels(2))
    camera = Camera.looking_at((0, 5, 0), (0, 0, 0))
    answers = [culler.in_view(table, [camera]) for _ in range(50)]
    assert sum(rows is not None for rows in answers) < 5
    table[100:, layout.MEAN] += torch.tensor([0, 50, 0])
    *_, rows = (culler.in_view(table, [camera]) for _ in range(60))
    assert rows.tolist() == list(range(100))


def test_morton_order_brings_neighbours_together():
    means = random_splats(5000)[:, layout.MEAN]
    order = morton_order(means)
    assert sorted(order.tolist()) == list(range(5000))
    assert means[order].diff(dim=0).norm(dim=1).mean() < means.diff(dim=0).norm(dim=1).mean() / 5


@pytest.mark.parametrize("batch", [1, 2])
def test_culling_changes_no_bit_of_a_training_run(scene, batch):
    cache, fits = Cache(scene), []
    keys = {"sparse_adam": True, "prune_weight": 0.01, "batch_size": batch}
    # Steps so long that splats would leave spheres that were not refreshed.
    run = SplatMethod(steps=60, max_gaussians=6800, position_lr=0.1, position_lr_final=0.1, **keys)
    hidden = random_splats(6000, seed=1)
    hidden[:, layout.MEAN] += torch.tensor([0, 0, 500])
    for culls in (True, False):
        table = torch.cat([random_splats(300, spread=0.5), hidden])
        fit = SplatStep(Splats(table, 3), run, 1.0, CpuKernels(2), Stopwatch())
        fit._culler = fit._culler if culls else None
        for at in range(0, 60, batch):
            steps = range(at, at + batch)
            fit.update(steps, [cache.read(cache.training[step % 9]) for step in steps])
        fits.append(fit)
    culled, whole = fits
    assert len(culled._indices) < culled.count / 2
    assert all(tensor.equal(whole.state()[name]) for name, tensor in culled.state().items())
