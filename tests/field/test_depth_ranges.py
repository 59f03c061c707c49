"""What the scene's points tell a field."""

import numpy as np
import pytest

import nerfcore
from nerfcore.cache.writer import ViewData, write_cache
from nerfcore.config.folders import SceneFolder
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.depth_maps import DepthRanges

from support.training import trained

CAMERAS = {
    view: Camera.looking_at((x, -2, 3), (0, 0, 0), size=(90, 60), fov=30)
    for view, x in ((1, -1), (4, 0), (5, 1))
}


def plane(height, count=20_000):
    return np.random.default_rng(0).uniform(-4, 4, (count, 3)) * (1, 1, 0) + (0, 0, height)


def test_ranges_hold_the_floor_closely_and_ignore_what_lies_under_it():
    ranges = DepthRanges(CAMERAS, np.concatenate([plane(0), plane(-2, 4000)]))
    y, x = np.indices((60, 90)).reshape(2, -1)
    for view, camera in CAMERAS.items():
        rays = camera.pixel_rays()[y, x] @ camera.rotation
        true = np.log(-3 / rays[:, 2] * np.linalg.norm(rays, axis=1))
        near, far = ranges.at(np.full_like(x, view), x, y)
        assert ((near < true) & (true < far)).mean() > 0.99
        assert np.median(far - near) < 0.15


def test_only_the_space_near_a_surface_may_hold_anything():
    centers = np.array([[0, 0, 0], [0.3, 0.2, 0.1], [0, -1.2, 1.8], [0, 2, -3], [50, 0, 0]])
    allowed = DepthRanges(CAMERAS, plane(0)).may_be_occupied(centers, np.full(5, 0.05))
    assert allowed.tolist() == [True, True, False, False, False]


def test_the_sky_may_lie_at_any_distance():
    level = {0: Camera.looking_at((0, -4, 1), (0, 0, 1), size=(90, 60))}
    far_up, near_up = [0, 400, 120], [0, -3.9, 1.02]
    allowed = DepthRanges(level, plane(0)).may_be_occupied(np.array([far_up, near_up]), np.zeros(2))
    assert allowed.tolist() == [True, False]


def test_a_view_without_points_rules_nothing_out():
    ranges = DepthRanges(CAMERAS, plane(100))
    assert ranges.at(*np.array([[4], [3], [3]])).ravel().tolist() == [-np.inf, np.inf]
    assert ranges.may_be_occupied(np.array([[0, -1.2, 1.8]]), np.array([0.05])).all()


def test_the_points_place_a_floor_of_which_the_photos_show_nothing(tmp_path):
    scene, grey = SceneFolder(tmp_path / "scene"), np.full((60, 90, 3), 90, np.uint8)
    photos = [ViewData(str(view), camera, False, grey, None) for view, camera in CAMERAS.items()]
    write_cache(scene, photos, plane(0), np.full((20_000, 3), 90, np.uint8), {})
    true, errors = -3 / (CAMERAS[4].pixel_rays() @ CAMERAS[4].rotation)[..., 2], []
    for weight in (0, 0.02):
        folder = trained(scene, tmp_path / str(weight), model="hashgrid", depth_weight=weight)
        model = nerfcore.load(folder.root, scene=scene.root)
        errors.append(np.median(abs(np.log(model.render(CAMERAS[4], depth=True).depth / true))))
    assert errors[1] < 0.05 < 0.15 < errors[0]

    # Where no photo has looked, the scene's mean colour shows, and not a black hole.
    away = Camera.looking_at((0, -2, 3), (0, -9, 9), size=(9, 6))
    assert model.render(away).color == pytest.approx(90 / 255)
