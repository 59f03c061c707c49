import numpy as np
import torch

from nerfcore.geometry.camera import Camera
from nerfcore.geometry.view import View
from nerfcore.methods.splat.seeds import seeds_between, seeds_in_outline


def test_seeds_fill_bare_ground_at_its_depth_and_colour_and_spare_ignored_pixels():
    random = np.random.default_rng(0)
    camera = Camera.looking_at((0, 0, 5), (0, 0, 0), up=(0, 1, 0), size=(60, 60))
    patch = random.uniform(-0.3, 0.3, (50, 3)) * (1, 1, 0)
    pixels, valid = torch.zeros(60, 60, 3, dtype=torch.uint8), torch.ones(60, 60, dtype=torch.uint8)
    pixels[:, 30:, 0], valid[:30] = 255, 0
    points, colors = seeds_between(patch, [View("", camera, pixels, valid, 1800)], 1000, random)
    assert 400 < len(points) < 600
    np.testing.assert_allclose(points[:, 2], 0, atol=1e-9)
    assert np.ptp(points[:, 0]) > 4
    assert (points[:, 1] <= 0).all()
    assert ((colors[:, 0] == 255) == (points[:, 0] > 0)).all()


def test_seeds_lie_within_the_outlines_of_a_ball():
    random, views = np.random.default_rng(0), []
    for eye in random.normal(size=(30, 3)):
        camera = Camera.looking_at(4 * eye / np.linalg.norm(eye), (0, 0, 0), size=(80, 80))
        hits = np.hypot(*camera.pixel_rays()[..., :2].T) < 1 / 15**0.5  # a radius of 1, from 4 away
        pixels = torch.from_numpy(np.uint8(hits[..., None] * [200, 100, 50, 255]))
        views.append(View("", camera, pixels, None, 6400))
    points, colors = seeds_in_outline(np.full(3, -1.6), np.full(3, 1.6), views, 2000, random)
    radii = np.linalg.norm(points, axis=1)
    assert len(points) == 2000
    assert 0.95 < radii.max() < 1.1
    assert (colors == (200, 100, 50)).all()
