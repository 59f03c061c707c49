from dataclasses import replace

import numpy as np
import pytest
import torch

from nerfcore.cache.reader import Cache
from nerfcore.errors import TrainingError
from nerfcore.geometry.bounds import scene_bounds
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.reference import ReferenceKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.splat.initialize import starting_cloud, starting_splats
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep

from support.compare import assert_close_by_column
from support.splats import random_splats, tilted_camera


def start(cache, run):
    cloud = starting_cloud(run, cache.points, cache.colors, cache.cameras, cache.bounds)
    return starting_splats(run, *cloud, cache.bounds)


def fit_with(kernels, table, **keys):
    return SplatStep(Splats(table, 3), SplatMethod(**keys), 1.0, kernels, Stopwatch())


def test_a_whole_update_follows_the_float64_reference(alpha_scene):
    views = [Cache(alpha_scene).read(number) for number in (4, 5)]
    table, results = random_splats(200, spread=0.5), []
    for kernels, dtype in ((CpuKernels(2), torch.float32), (ReferenceKernels(), torch.float64)):
        fit = fit_with(kernels, table.to(dtype, copy=True), densify="mcmc", batch_size=2)
        results.append((fit.update(range(5000, 5002), views).item(), fit.state()["adam.first"]))
    (loss, gradient), (expected_loss, expected_gradient) = results
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_close_by_column(gradient, expected_gradient, 2e-3)


def test_a_batch_has_the_mean_gradient_of_its_views(scene):
    views = [Cache(scene).read(number) for number in (1, 2, 3)]

    def gradient(batch):
        fit = fit_with(CpuKernels(2), random_splats(200, spread=0.5), batch_size=len(batch))
        fit.update(range(len(batch)), batch)
        return fit.state()["adam.first"] / (1 - 0.9 ** len(batch))

    assert_close_by_column(gradient(views), sum(gradient([view]) for view in views) / 3, 1e-5)


def test_empty_pixels_push_away_splats_of_any_colour(alpha_scene):
    view = Cache(alpha_scene).read(4)
    view = replace(view, pixels=torch.zeros_like(view.pixels))
    table = random_splats(20, spread=0.3)
    fit = fit_with(CpuKernels(2), table, densify="none", color_lr=0, scale_lr=0)
    fit.splats.opacity_logits.fill_(0)
    fit.splats.harmonics[:, 0] = -2  # black, which a black background would hide
    for step in range(30):
        fit.update(range(step, step + 1), [view])
    assert fit.splats.opacity_logits.mean() < -1


def test_a_model_that_is_pruned_to_nothing_is_diagnosed(scene):
    fit = fit_with(CpuKernels(2), random_splats(20))
    fit.splats.opacity_logits.fill_(-9)
    with pytest.raises(TrainingError, match="every splat had faded"):
        fit.update(range(599, 600), [Cache(scene).read(1)])


def test_splats_start_at_the_points_with_their_colour_and_spacing(scene):
    cache = Cache(scene)
    splats = start(cache, SplatMethod())
    distances = np.sort(np.linalg.norm(cache.points[:, None] - cache.points, axis=2))[:, 1:4]
    spacing = np.sqrt(np.square(distances).mean(1))
    np.testing.assert_allclose(splats.means, cache.points, atol=1e-6)
    np.testing.assert_allclose(splats.log_scales[:, 2].exp(), spacing, rtol=1e-5)
    color = splats.harmonics[:, 0] * 0.28209479 + 0.5
    np.testing.assert_allclose(color, cache.colors / 255, atol=1e-6)


@pytest.mark.parametrize("cap", [1, 50])
def test_the_cap_covers_the_starting_cloud(scene, alpha_scene, cap):
    for folder in (scene, alpha_scene):
        splats = start(Cache(folder), SplatMethod(max_gaussians=cap))
        assert len(splats) == cap
        assert splats.parameters.isfinite().all()


def test_without_points_the_start_lies_where_the_cameras_look(alpha_scene):
    cache = Cache(alpha_scene)
    means = start(cache, SplatMethod(random_points=1000)).means.double().numpy()
    assert all(camera.project(means)[1].mean() > 0.4 for camera in cache.cameras)


def test_cameras_that_never_converge_still_get_a_scene_in_front_of_them():
    first = tilted_camera()
    cameras = [replace(first, translation=np.array([x, 0, 0])) for x in (0, 0.1, 0.2)]
    bounds = scene_bounds(cameras, np.empty((0, 3)))
    assert all(replace(c, near=bounds.near).project(bounds.center[None])[1] for c in cameras)
