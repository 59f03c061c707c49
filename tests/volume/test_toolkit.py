"""The public toolkit, on fields whose answers are known."""

import re

import nerfacc
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfcore import volume

from support.commands import REPOSITORY
from support.samples import rand, random_samples, rays_at_the_origin

BOX = (-1, -1, -1, 1, 1, 1)
ORIGINS, DIRECTIONS = rays_at_the_origin(300)


def ball(points, density=200.0):
    return density * (points.norm(dim=1) < 0.5)


def along_rays(density_fn, counter=None):
    def sigma_fn(starts, ends, rays):
        if counter is not None:
            counter.append(len(starts))
        return density_fn(ORIGINS[rays] + DIRECTIONS[rays] * (starts + ends)[:, None] / 2)

    return sigma_fn


def white(sigma_fn):
    return lambda *parts: (torch.ones(len(parts[0]), 3), sigma_fn(*parts))


def half_chords():
    return (0.25 - torch.linalg.cross(ORIGINS, DIRECTIONS).square().sum(1)).relu().sqrt()


def fitted_grid(density_fn=ball, **shape):
    grid = volume.OccupancyGrid(BOX, **{"resolution": 32} | shape)
    for seed in range(30):
        grid.update(density_fn, 0.005, seed=seed, everywhere=seed < 10)
    return grid


def test_rendering_and_its_gradients_are_nerfaccs():
    samples, sigma, rgb = random_samples([24] * 50)
    background, results = torch.tensor([0.2, 0.5, 0.9]), []
    for dtype in (torch.float32, torch.float64):
        s, c = (leaf.to(dtype, copy=True).requires_grad_() for leaf in (sigma, rgb))
        if dtype == torch.float32:
            ours = volume.render(samples, lambda *_, s=s, c=c: (c, s), background)
            outputs = [ours.color, ours.opacity, ours.depth, ours.weights]
        else:
            starts, ends = (t.double().view(50, 24) for t in (samples.t_starts, samples.t_ends))
            weights = nerfacc.render_weight_from_density(starts, ends, s.view(50, 24))[0]
            opacity = nerfacc.accumulate_along_rays(weights)
            color = nerfacc.accumulate_along_rays(weights, c.view(50, 24, 3))
            depth = nerfacc.accumulate_along_rays(weights, (starts + ends)[..., None] / 2) / opacity
            outputs = [
                color + (1 - opacity) * background,
                opacity[:, 0],
                depth[:, 0],
                weights.view(-1),
            ]
        sum((output * rand(*output.shape)).sum() for output in outputs).backward()
        results.append([tensor.detach().double() for tensor in (*outputs, s.grad, c.grad)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize(("levels", "cone"), [(1, 0), (3, 0.002)])
def test_a_misty_ball_has_its_true_opacity(levels, cone):
    def mist(points):
        return ball(points, density=3.0)

    grid = fitted_grid(mist, levels=levels)
    samples = grid.sample(ORIGINS, DIRECTIONS, along_rays(mist), step_size=0.005, cone_angle=cone)
    opacity = volume.render(samples, white(along_rays(mist))).opacity
    assert (opacity - (1 - (-6 * half_chords()).exp())).abs().mean() < 0.003
    expected_step = (cone * samples.t_starts).clamp(min=0.005)
    torch.testing.assert_close(samples.t_ends - samples.t_starts, expected_step, rtol=0, atol=3e-6)


def test_skipping_and_stopping_save_most_queries_and_keep_the_picture():
    dense = volume.OccupancyGrid(BOX, 1).sample(ORIGINS, DIRECTIONS, step_size=0.005)
    queries = []
    sparse = fitted_grid().sample(ORIGINS, DIRECTIONS, along_rays(ball, queries), step_size=0.005)
    assert len(sparse) < sum(queries) < 0.05 * len(dense)
    full, fast = (volume.render(samples, white(along_rays(ball))) for samples in (dense, sparse))
    assert (full.opacity - fast.opacity).abs().mean() < 0.003
    hit = half_chords() > 0.2
    surface = -(ORIGINS * DIRECTIONS).sum(1) - half_chords()
    assert (fast.depth - surface)[hit].abs().max() < 0.02


def test_faint_samples_are_dropped():
    def hazy(points):
        return ball(points) + 0.5

    grid, options = fitted_grid(hazy), {"step_size": 0.005, "alpha_threshold": 0.005}
    samples = grid.sample(ORIGINS, DIRECTIONS, along_rays(hazy), **options)
    assert along_rays(hazy)(samples.t_starts, samples.t_ends, samples.ray_indices).min() > 200


def test_the_grid_forgets_what_has_gone_and_keeps_out_what_was_rejected():
    grid = fitted_grid()
    grid.keep_only(lambda centers, radii: centers[:, 0] + radii > 0)
    for seed in range(40):
        grid.update(lambda points: ball(points - 0.4), 0.005, seed=seed, decay=0.5)
    assert grid.occupied[0, 22, 22, 22]
    assert not grid.occupied[0, 12, 12, 17]
    assert not grid.occupied[..., :15].any()


@pytest.mark.parametrize("count", [0, 5])
def test_rays_that_hit_nothing_give_background_and_a_zero_gradient(count):
    level = torch.ones((), requires_grad=True)
    samples = fitted_grid().sample(ORIGINS[:count], -DIRECTIONS[:count], step_size=0.01)
    result = volume.render(samples, white(lambda starts, *_: level * starts), torch.ones(3) / 2)
    assert result.color.equal(torch.full((count, 3), 0.5))
    (result.color.sum() + result.depth.sum() + result.distortion.sum()).backward()
    assert level.grad == 0


def test_a_wrong_shape_is_explained():
    samples, sigma, rgb = random_samples([4])
    with pytest.raises(ValueError, match=r"densities must have the shape \(4,\), not \(4, 1\)"):
        volume.render(samples, lambda *_: (rgb, sigma[:, None]))


@pytest.mark.parametrize("disparity", [False, True])
def test_proposals_gather_samples_at_the_surface(disparity):
    near, far, sigma_fn = torch.full((300,), 1.0), torch.full((300,), 6.0), along_rays(ball)
    samples, _ = volume.sample_by_proposals(
        [sigma_fn] * 2, [128, 32, 16], near, far, disparity=disparity
    )
    result, hit = volume.render(samples, white(sigma_fn)), half_chords() > 0.2
    surface = -(ORIGINS * DIRECTIONS).sum(1) - half_chords()
    assert (samples.t_starts.view(300, 16) - surface[:, None])[hit].abs().median() < 0.03
    assert result.opacity[hit].median() > 0.85


def test_the_proposal_loss_is_the_shortfall_of_the_overlapping_weights():
    level = torch.tensor(0.2, requires_grad=True)
    near, far = torch.ones(300), torch.full((300,), 5.0)
    samples, histograms = volume.sample_by_proposals(
        [lambda starts, *_: level.expand_as(starts)], [9, 14], near, far, jitter=rand(300)
    )
    weights = volume.render(samples, white(along_rays(ball))).weights.view(300, 14)
    starts, ends = (edge.view(300, 14, 1) for edge in samples.spaced)
    edges = histograms[0].edges[:, None]
    covered = (
        ((edges[..., 1:] > starts) & (edges[..., :-1] < ends)) * histograms[0].weights[:, None]
    ).sum(2)
    expected = ((weights - covered).relu() ** 2 / (weights + 1e-7)).sum(1).mean()
    loss = volume.proposal_loss(histograms, samples, weights.flatten())
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    assert torch.autograd.grad(loss, level)[0] < 0


@given(st.tuples(*[st.floats(-1e6, 1e6)] * 3), st.floats(1.01, 100))
def test_contraction_keeps_the_middle_and_the_order_along_a_line(point, factor):
    point = torch.tensor(point, dtype=torch.float64)
    near, far = volume.contract(point), volume.contract(point * factor)
    assert ((near > 0) & (near < 1)).all()
    assert (far - 0.5).abs().max() >= (near - 0.5).abs().max()
    if point.abs().max() <= 1:
        torch.testing.assert_close(near, point / 4 + 0.5)


def test_a_box_is_entered_and_left_where_a_walk_finds():
    origins, directions = rays_at_the_origin(100, distance=1.5, spread=2)
    origins[0], directions[0] = torch.tensor([0.0, 1, -3]), torch.tensor([0.0, 0, 1])
    box = (-1, -0.5, -1, 0.5, 1.5, 1)
    near, far = volume.intersect_box(origins, directions, box, near=0.2)
    points = origins + torch.arange(0.2, 6, 0.001)[:, None, None] * directions
    inside = ((points > torch.tensor(box[:3])) & (points < torch.tensor(box[3:]))).all(2)
    torch.testing.assert_close(far - near, 0.001 * inside.sum(0), rtol=0, atol=0.002)


def test_the_batch_settles_on_its_target_and_survives_an_empty_one():
    batch = volume.AdaptiveBatch(target_samples=10_000, max_rays=1500, rays=100)
    batch.update(0)
    assert batch.rays == 200
    for per_ray, expected in ((20, 500), (1, 1500), (100, 100)):
        for _ in range(4):
            batch.update(per_ray * batch.rays)
        assert batch.rays == expected


def test_the_guides_example_learns():
    (code, *_) = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/volume.md").read_text(), re.S
    )
    names = {}
    exec(code, names)
    assert names["error"] < 0.005
