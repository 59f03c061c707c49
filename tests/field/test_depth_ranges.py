"""What the scene's points tell a field."""

import numpy as np
import pytest

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.depth_maps import DepthRanges, Projected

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
    allowed = DepthRanges(CAMERAS, plane(0)).may_hold(centers, np.full(5, 0.05))
    assert allowed.tolist() == [True, True, False, False, False]


def test_a_view_without_points_rules_nothing_out():
    ranges = DepthRanges(CAMERAS, plane(100))
    assert ranges.at(*np.array([[4], [3], [3]])).ravel().tolist() == [-np.inf, np.inf]
    assert ranges.may_hold(np.array([[0, -1.2, 1.8]]), np.array([0.05])).all()


def test_the_points_clear_a_young_fields_fog(scene, tmp_path):
    cache = Cache(scene)
    camera = cache.cameras[cache.held_out[0]]
    seen, errors = Projected.of(cache.points, camera), []
    fronts = seen.front_points(camera, 6)
    (x, y), true = seen.pixels[fronts].astype(int).T, seen.depths[fronts]
    for weight in (0, 0.02):
        folder = trained(scene, tmp_path / str(weight), model="hashgrid", depth_weight=weight)
        depth = nerfcore.load(folder.root, scene=scene.root).render(camera, depth=True).depth
        errors.append(np.median(abs(np.log(np.asarray(depth)[y, x] / true))))
    assert errors[1] < 0.6 * errors[0]
    assert errors[1] == pytest.approx(0, abs=0.15)
