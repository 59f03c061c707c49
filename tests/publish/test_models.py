"""Loading, rendering and exporting a finished model."""

import json
from contextlib import suppress
from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

import nerfcore
from nerfcore.formats.ply import SplatArrays, read_ply, write_ply
from nerfcore.formats.point_cloud import read_point_cloud
from nerfcore.methods.splat import renderer
from nerfcore.products.export import export
from nerfcore.products.paths import automatic_path
from nerfcore.synthetic import surface_points
from nerfcore.volume import OccupancyGrid

from support.captures import to_world
from support.commands import NERFCORE, real_capture, run, splat_transform, the_error
from support.damage import EDITS, damaged


@pytest.fixture
def varied(tmp_path):
    """Splats that use every field of every format."""
    random = np.random.default_rng(0)
    parts = (3,), (3,), (4,), (), (16, 3)
    means, scales, turns, opacity, harmonics = (
        random.normal(size=(300, *part)).astype(np.float32) for part in parts
    )
    write_ply(
        tmp_path / "varied.ply",
        SplatArrays(means, 0.5 * scales - 2, turns, opacity, 0.2 * harmonics),
    )
    return nerfcore.load(tmp_path / "varied.ply")


def assert_within_precision(found, true, kind):
    order = KDTree(found.means).query(true.means)[1]
    found = SplatArrays(*(values[order] for values in vars(found).values()))
    coarse = kind == "spz"
    np.testing.assert_allclose(found.means, true.means, atol=2**-13 if coarse else 0)
    np.testing.assert_allclose(
        found.log_scales, true.log_scales, atol=1 / 32 + 1e-6 if coarse else 1e-6
    )
    step = 0 if kind == "ply" else 0.51 / 255
    np.testing.assert_allclose(expit(found.opacity_logits), expit(true.opacity_logits), atol=step)
    np.testing.assert_allclose(found.harmonics[:, 0], true.harmonics[:, 0], atol=step / 0.15)
    if kind != "splat":
        np.testing.assert_allclose(found.harmonics, true.harmonics, atol=coarse * 0.0626)
    # An ellipsoid is the same with any of its axes reversed.
    a, b = (Rotation.from_quat(s.rotations, scalar_first=True).as_matrix() for s in (found, true))
    assert abs((a * b).sum(axis=1)).min() > 1 - 4e-4


@pytest.mark.parametrize("kind", ["ply", "splat", "spz"])
def test_an_export_comes_back_within_its_precision(varied, tmp_path, kind):
    export(varied, path := tmp_path / f"out.{kind}", "model", points=False)
    assert_within_precision(nerfcore.load(path).splats, varied.splats, kind)
    whole = path.read_bytes()

    @settings(suppress_health_check=list(HealthCheck))
    @given(EDITS)
    def damage_gives_a_model_or_an_error(edits):
        path.write_bytes(damaged(whole, edits))
        with suppress(nerfcore.InputError):
            nerfcore.load(path)

    damage_gives_a_model_or_an_error()


@pytest.mark.parametrize("kind", ["ply", "splat", "spz"])
def test_an_independent_reader_finds_the_same_splats(varied, tmp_path, kind):
    export(varied, tmp_path / f"out.{kind}", "model", points=False)
    half_turn = ["--rotate=180,0,0"] * (kind == "spz")  # it takes any file to have a PLY's axes
    splat_transform(f"out.{kind}", *half_turn, "read.ply", cwd=tmp_path)
    assert_within_precision(read_ply(tmp_path / "read.ply"), varied.splats, kind)


@pytest.mark.parametrize("axes", ["z-up", "y-up", "y-down"])
def test_a_turned_model_looks_the_same_from_the_turned_camera(varied, tmp_path, axes):
    varied.up = np.array([0.48, 0.6, 0.64])
    export(varied, tmp_path / "out.ply", axes, points=False)
    record = json.loads((tmp_path / "out.ply.json").read_text())
    assert (
        np.round(record["up"], 9).tolist()
        == {"z-up": [0, 0, 1], "y-up": [0, 1, 0], "y-down": [0, -1, 0]}[axes]
    )
    camera = nerfcore.Camera.looking_at((4, 1, 2), (0, 0, 0), size=(64, 48))
    turned = replace(camera, rotation=camera.rotation @ np.array(record["from_model"])[:3, :3].T)
    before, after = varied.render(camera), nerfcore.load(tmp_path / "out.ply").render(turned)
    assert before.color.std() > 0.05
    assert abs(before.color - after.color).mean() < 1e-5


@pytest.mark.parametrize("name", ["point_cloud.ply", "model.splat"])
def test_other_tools_files_load_and_draw(name):
    model = nerfcore.load(real_capture("formats/splats") / name)
    picture = model.render(automatic_path(model, 4)[1].resized(64), depth=True)
    assert picture.opacity.mean() > 0.1
    assert picture.color.std() > 0.02


@pytest.mark.parametrize("name", ["splat", "field", "tiled"])
@pytest.mark.slow
def test_python_draws_what_was_scored(runs, name, monkeypatch):
    monkeypatch.setattr(renderer, "LARGE_BYTES", 0)  # so that segments are rendered part by part
    model = nerfcore.load(runs(name).root)
    picture = model.render(model.cameras[model.held_out[1]])
    with Image.open(runs(name).renders / model.held_out[1]) as scored:
        assert abs(np.int16(picture.pixels) - scored).max() <= 1


@pytest.mark.slow
def test_a_fields_depth_and_points_lie_on_a_planted_floor(runs, tmp_path):
    model = nerfcore.load(runs("field").root)
    field, camera = model.renderer._field, model.cameras[model.held_out[1]]
    space, shade = field.space, field.field.forward

    def density(points, _):
        return 1e4 * (points[2] * space.radius + space.center[2] < 0)

    field.grid = OccupancyGrid((-1, -1, -1, 1, 1, 1), 1, space.levels)
    field.to_unit_cube, field._steps_across = lambda points: points.T.contiguous(), 1000
    field.field.density = density
    field.field.forward = lambda points, *rest: (shade(points, *rest)[0], density(points, None))
    picture = model.render(camera, depth=True)
    exact, hit = (
        -camera.center[2] / (camera.pixel_rays() @ camera.rotation)[..., 2],
        picture.opacity > 0.99,
    )
    assert hit.mean() > 0.5
    np.testing.assert_allclose(picture.depth[hit], exact[hit], rtol=0.02)
    export(model, tmp_path / "points.ply", "model", points=True)
    assert np.median(abs(read_point_cloud(tmp_path / "points.ply")[0][:, 2])) < 0.03


@pytest.mark.slow
def test_the_depth_and_points_of_splats_lie_on_the_scene(runs, tmp_path):
    model, surface = nerfcore.load(runs("splat").root), KDTree(surface_points(30_000)[0])
    camera = model.cameras[model.held_out[1]]
    depth = model.render(camera, depth=True).depth
    points = (camera.pixel_rays() * depth[..., None]).reshape(
        -1, 3
    ) @ camera.rotation + camera.center
    assert np.median(surface.query(points)[0]) < 0.25
    export(model, tmp_path / "points.ply", "model", points=True)
    positions, colors = read_point_cloud(tmp_path / "points.ply")
    assert np.median(surface.query(positions)[0]) < 0.25
    assert colors.std() > 10


@pytest.mark.slow
def test_render_writes_films_and_follows_a_given_path(runs, tmp_path):
    command = [*NERFCORE, "render", runs("splat").root, "--depth"]
    run([*command, "-o", "a b.mp4", "--frames=7", "--size=51"], cwd=tmp_path)
    for name in ("a b.mp4", "a b-depth.mp4"):
        with av.open(str(tmp_path / name)) as film:
            assert [frame.width for frame in film.decode(video=0)] == [52] * 7

    model = nerfcore.load(runs("splat").root)
    camera = model.cameras[model.held_out[0]]
    frames = [{"transform_matrix": to_world(camera).tolist()}]
    (tmp_path / "path.json").write_text(
        json.dumps({"w": 64, "h": 48, "fl_x": camera.fx, "frames": frames})
    )
    run([*command, "-o", "pictures", "--path=path.json"], cwd=tmp_path)
    np.testing.assert_allclose(
        np.load(tmp_path / "pictures/depth/00000.npy"),
        model.render(camera, depth=True).depth,
        rtol=1e-3,
    )
    assert "new folder" in the_error(run([*command, "-o", "."], 2, cwd=tmp_path))
