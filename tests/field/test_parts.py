from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from nerfcore.cache.ray_sampler import RaySampler
from nerfcore.cache.reader import Cache
from nerfcore.geometry.bounds import scene_bounds
from nerfcore.geometry.rays import RayBlock
from nerfcore.geometry.space import field_space, seen_by_any
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.field.layers import HashEncoding, frequencies
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.precision import Precision
from nerfcore.methods.field.step import FieldStep
from nerfcore.methods.field.voxels import VoxelField
from nerfcore.methods.registry import parse_run

from support.samples import rand
from support.training import small

FIELDS = ["hashgrid", "voxels", "mlp", "dynamic"]


def fit_and_block(scene, **keys):
    cache = Cache(scene)
    space = field_space(cache.cameras, cache.points, cache.bounds, cache.has_alpha)
    model = FieldModel(parse_run(small(**keys), ""), space)
    return FieldStep(model, CpuKernels(2), Stopwatch()), RaySampler(
        cache, space, 0, 300, 10**8
    ).block(0)


def first_gradients(scene, **keys):
    fit, block = fit_and_block(scene, batch_size=300, **keys)
    fit.update(range(1), block)
    return torch.cat([v.flatten() for name, v in fit.state().items() if name.endswith("first")])


@pytest.mark.parametrize("model", FIELDS)
def test_gradient_checkpointing_changes_no_gradient(moving_scene, model):
    keys = {"model": model, "march_steps": 512}  # for several chunks
    plain = first_gradients(moving_scene, **keys)
    recomputed = first_gradients(moving_scene, **keys, gradient_checkpointing=True)
    assert (recomputed - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("model", ["hashgrid", "mlp"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_gives_nearly_but_not_quite_the_same_gradient(scene, model, precision):
    keys = {"model": model, "sampler": "dense", "alpha_threshold": 0}
    exact, rounded = (
        first_gradients(scene, **keys),
        first_gradients(scene, **keys, precision=precision),
    )
    assert 1e-5 < (rounded - exact).norm() / exact.norm() < 0.1


def test_an_overflow_skips_the_step_and_halves_the_scale():
    precision = Precision("fp16", torch.device("cpu"))
    gradients = [torch.ones(3), torch.tensor([torch.inf])]
    assert not precision.unscale(gradients)
    assert not any(gradient.any() for gradient in gradients)
    for _ in range(200):
        gradient = torch.tensor([precision.scale])
        assert precision.unscale([gradient])
        assert gradient == 1
    assert precision.scale == 2**16


@pytest.mark.parametrize("model", FIELDS)
@pytest.mark.parametrize("sampler", ["grid", "proposal"])
def test_a_batch_that_hits_nothing_trains_on(moving_scene, model, sampler):
    fit, block = fit_and_block(moving_scene, model=model, sampler=sampler)
    away = RayBlock(block.table.clone())
    away.table[:, 3:6] *= -1
    losses = [fit.update(range(n, n + 1), rays) for n, rays in enumerate([away, block[:0], block])]
    assert torch.stack(losses).isfinite().all()
    assert not fit.faults()


def test_subdividing_keeps_the_field_and_drops_the_empty_space():
    field = VoxelField(resolution=64, halvings=1)
    z, y, x = (torch.cartesian_prod(*[torch.arange(32)] * 3).T + 0.5) / 32
    inside = torch.stack([x, y, z]).sub(0.5).norm(dim=0) < 0.2
    with torch.no_grad():
        field.table[:] = (x + 2 * y - z)[:, None] * rand(32)
        field.table[:, 0] = 12 * inside
    points, views = 0.45 + 0.1 * rand(3, 100), normalize(rand(3, 100, seed=1) - 0.5, dim=0)
    before = field(points, None, views)
    assert field.coarsen(0)
    torch.testing.assert_close(field(points, None, views), before, rtol=1e-4, atol=1e-5)
    assert 8 * inside.sum() < len(field.table) < 0.1 * 64**3
    assert field.density(0.1 * points, None).max() < 1e-3


def test_a_coarsened_encoding_is_the_full_one_without_its_fine_part():
    encoding, points = HashEncoding(levels=4, log2_size=10, finest=128), rand(3, 20)
    full = encoding(points)
    encoding.coarsen(2)
    assert encoding(points).equal(full * (torch.arange(8) < 4)[:, None])
    assert frequencies(points, 4, 1).equal(frequencies(points, 4) * (torch.arange(27) < 9)[:, None])


def test_time_zero_is_the_canonical_field(moving_scene):
    field = fit_and_block(moving_scene, model="dynamic", canonical="mlp")[0].model.field
    field.deformation.weights.data.normal_(std=0.2)
    points, times = rand(3, 50), (torch.arange(50) % 2).float()
    same = field.density(points, times) == field.canonical.density(points, times)
    assert same.equal(times == 0)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_the_space_holds_the_scene_at_any_scale(scene, scale):
    cache = Cache(scene)
    cameras = [replace(c, translation=scale * c.translation, near=1e-9) for c in cache.cameras]
    points = scale * np.vstack([cache.points, [1e5, 0, 0]])  # and one stray
    space = field_space(cameras, points, scene_bounds(cameras, points), cut_out=False)
    radii = abs((points[:-1] - space.center) / space.radius).max(axis=1)
    assert (radii < 1).mean() > 0.8
    assert np.median(radii) > 0.15
    assert radii.max() < 2 ** (space.levels - 1)
    nearest = min(np.linalg.norm(points - c.center, axis=1).min() for c in cameras)
    assert 0.2 * nearest < space.near * space.radius < nearest


def test_only_what_no_camera_sees_is_ruled_out(scene):
    cache = Cache(scene)
    space, cameras = (
        field_space(cache.cameras, cache.points, cache.bounds, False),
        cache.cameras[:2],
    )
    centers = 8 * rand(5000, 3).double().numpy() - 4
    world = centers * space.radius + space.center
    truly = np.any([replace(c, near=1e-9).project(world)[1] for c in cameras], axis=0)
    np.testing.assert_array_equal(seen_by_any(cameras, space, centers, np.zeros(5000)), truly)
    assert seen_by_any(cameras, space, centers + 0.05, np.full(5000, 0.09))[truly].all()
