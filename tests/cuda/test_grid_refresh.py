"""The CUDA back end's refresh of an occupancy grid, against the CPU's rule."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from nerfcore.geometry.space import Space
from nerfcore.kernels import backends
from nerfcore.kernels.cuda.draws import CudaDraws
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.draws import Cells, random_keys
from nerfcore.kernels.reference_draws import ReferenceDraws
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.refresh import refresh_grid
from nerfcore.methods.registry import parse_run
from nerfcore.volume import OccupancyGrid
from nerfcore.volume import grid as grid_module

from support.devices import CountingEmulator, launcher
from support.training import small

pytestmark = pytest.mark.cuda
BOX = (-1.0, 0.0, 2.0, 1.0, 3.0, 2.5)


@pytest.fixture
def device():
    return backends.serve(CudaKernels(launcher())).device


def used_grid(occupied_share, side=14, levels=3):
    grid, random = OccupancyGrid(BOX, side, levels), torch.Generator().manual_seed(0)
    values, places, excluded = torch.rand(3, *grid.thickness.shape, generator=random)
    grid.thickness.copy_(torch.where((grid.thickness < 0) | (excluded < 0.1), -1, 0.02 * values))
    grid.occupied.copy_(places < occupied_share)
    return grid


def waves(points):
    """Densities, of which some are NaN."""
    return torch.where(points[:, 0].abs() < 0.1, torch.nan, (3 * points).sin().sum(1).square())


def update_by_the_cpus_code(grid, monkeypatch, density_fn, seed, **options):
    """Numpy's generator is replaced by one that gives the kernels' numbers."""
    key, *axis_keys = random_keys(np.random.default_rng(seed), 4)
    uniform, chosen, split = ReferenceDraws().uniform, [], torch.split

    def random(shape, _):
        if isinstance(shape, int):
            return uniform(key, range(shape)).numpy()
        return torch.stack([uniform(axis, chosen[0]) for axis in axis_keys], 1).numpy()

    with monkeypatch.context() as patch:
        patch.setattr(grid_module, "draws_of", lambda _: None)
        patch.setattr(grid_module, "kernels_for", lambda _: None)
        patch.setattr(np.random, "default_rng", lambda _: SimpleNamespace(random=random))
        patch.setattr(torch, "split", lambda cells, n: chosen.append(cells) or split(cells, n))
        grid.update(density_fn, 0.01, seed=seed, **options)


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(("occupied_share", "fade"), [(0.0, 1), (0.1, 0.01), (0.9, 1)])
def test_it_follows_the_cpus_rule(device, monkeypatch, everywhere, occupied_share, fade):
    """A faint grid's threshold is its mean, and another's the fixed one."""
    expected = used_grid(occupied_share)
    expected.thickness.mul_(fade)
    actual, options = copy.deepcopy(expected).to(device), {"everywhere": everywhere, "decay": 0.8}
    actual.gpu_points_at_once = 1000
    for seed in (3, 4):
        actual.update(lambda p: fade * waves(p), 0.01, seed=seed, **options)
        update_by_the_cpus_code(expected, monkeypatch, lambda p: fade * waves(p), seed, **options)
        for name, value in expected.state_dict().items():
            found = actual.state_dict()[name].cpu()
            torch.testing.assert_close(found, value, rtol=1e-4, atol=1e-6 * fade)
    assert (expected.mean_thickness < 0.01) == (fade < 1)
    assert 0.1 < expected.occupied.float().mean() < 0.9


def test_its_draws_are_uniform_and_new_for_each_seed(device):
    grid, asked = OccupancyGrid((0, 0, 0, 24, 24, 24), 24).to(device), []
    for seed in (0, 1):
        grid.update(lambda points: asked.append(points.cpu()) or points[:, 0] * 0, 0.01, seed=seed)
    first, second = ({*map(tuple, points.long().tolist())} for points in asked)
    # All cells were occupied at first, and then none.
    assert len(first) / 24**3 == pytest.approx(0.5, abs=0.015)
    assert len(second) / 24**3 == pytest.approx(0.25, abs=0.015)
    assert len(first & second) / 24**3 == pytest.approx(0.125, abs=0.015)
    within = torch.cat(asked).frac().T
    assert all(kstest(axis, "uniform").pvalue > 1e-4 for axis in within.numpy())
    assert (within.corrcoef() - torch.eye(3)).abs().max() < 0.04


def test_grids_stay_equal_bit_for_bit_however_the_points_are_batched(device):
    grids = [used_grid(0.5).to(device) for _ in range(2)]
    grids[1].gpu_points_at_once = 777
    for grid in grids:
        grid.update(lambda points: points[:, 0].abs(), 0.01, seed=1)
    first, second = (grid.state_dict() for grid in grids)
    assert all(first[name].equal(second[name]) for name in first)


def test_the_mean_of_a_grid_with_more_cells_than_its_warps_take_at_once(device, monkeypatch):
    monkeypatch.setattr("nerfcore.kernels.cuda.draws._MOST_WARPS", 7)
    grid = used_grid(0.5).to(device)
    CudaDraws(launcher()).threshold_cells(Cells(*grid.state_dict().values(), BOX), 0.99, 0.01)
    expected = grid.thickness[grid.thickness >= 0].double().mean()
    assert float(grid.mean_thickness) == pytest.approx(float(expected), rel=1e-6)


def test_a_grid_with_every_cell_excluded_stays_empty(device):
    grid = OccupancyGrid(BOX, 4).to(device)
    grid.keep_only(lambda centers, radii: radii < 0)
    grid.update(waves, 0.01, seed=0)
    assert (grid.thickness == -1).all()
    assert not grid.occupied.any()
    assert grid.mean_thickness == 0


def test_densities_of_the_wrong_shape_never_reach_a_kernel(device):
    grid = used_grid(0.5).to(device)
    with pytest.raises(RuntimeError, match="size"):
        grid.update(lambda points: points[1:, 0], 0.01, seed=0)


def test_a_refresh_takes_a_few_launches():
    emulator = CountingEmulator()
    backends.serve(CudaKernels(emulator))
    used_grid(0.5).update(waves, 0.01, seed=0)
    assert emulator.launches.total() == 8


def test_replicas_that_share_the_points_get_one_replicas_grid(device):
    """The density is each point's time, so it shows any difference in those."""
    run = parse_run(small(model="dynamic", grid_resolution=8), "test")

    def refreshed(own, all_reduce_sum):
        model = FieldModel(run, Space((0, 0, 0), 1.0, 0.1, 1.0, 2)).to(device)
        model.field.density = lambda points, times: times + points[0]
        refresh_grid(model, 32, own, all_reduce_sum)
        return model.grid.state_dict()

    shares, expected = [], refreshed(slice(None), None)
    for rank in range(3):
        refreshed(slice(rank, None, 3), lambda found: shares.append(found) or found)
    assert ((torch.stack(shares) > 0).sum(0) == 1).all()
    actual = refreshed(slice(0, None, 3), lambda _: sum(shares))
    assert all(actual[name].equal(expected[name]) for name in expected)
