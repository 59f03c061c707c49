"""The products of a model that is known to be right, so that nothing is trained."""

import json
import subprocess

import laspy
import numpy as np
import pytest
import rasterio
import trimesh
from pyproj import CRS
from rio_cogeo import cog_validate
from scipy.spatial import KDTree

import nerfcore
from nerfcore.capture.georeference.control import place_by_control
from nerfcore.capture.georeference.gcp_list import read_gcp_list
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.ply import write_ply
from nerfcore.formats.splat_formats import open_splat_file
from nerfcore.methods.splat import renderer
from nerfcore.products.export import export
from nerfcore.products.survey import fusion
from nerfcore.products.survey.stage import make_product
from nerfcore.synthetic import aerial_cameras, aerial_truth
from nerfcore.synthetic.aerial_scene import ORIGIN

from support import aerial
from support.captures import imported
from support.commands import lacking, made_once

WIDTH = 140  # a pixel is 0.37 m
FLOATERS = [(5, 3, 30), (-9, 12, 60), (20, -14, 25)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    def make(folder):
        capture = aerial.posed_capture(folder / "capture", WIDTH)
        imported(capture, folder / "by-gps")
        place_by_control(
            imported(capture, folder / "scene"), read_gcp_list(capture / "gcp_list.txt")
        )
        write_ply(folder / "model.ply", aerial.true_splats(0.5, FLOATERS))

    return made_once(tmp_path_factory, "aerial", make)


def opened(site, scene="scene"):
    return nerfcore.load(site / "model.ply", "cpu", site / scene)


def made(site, name, out, **keys):
    make_product(name, opened(site), SceneSettings(**keys), out, out.with_suffix(".png"))
    assert out.with_suffix(".png").stat().st_size > 2000
    return out


def photos_showing(x, y):
    points = np.stack([x, y, aerial_truth(x, y)[0]], -1) - ORIGIN
    counts = 0
    for camera in (own for number, own in enumerate(aerial_cameras(WIDTH)) if number % 8):
        local = points @ camera.rotation.T + camera.translation
        pixels = camera.focal * local[..., :2] / local[..., 2:]
        counts += (abs(pixels) < (camera.width / 2, camera.height / 2)).all(-1)
    return counts


def test_the_orthophoto_is_in_place_cropped_and_free_of_floaters(site, tmp_path):
    path = made(site, "orthophoto", tmp_path / "o.tif")
    assert cog_validate(path, strict=True)[0]
    assert aerial.orthophoto_shifts(path).max() < 1
    bands, has_data, x, y = aerial.raster(path)
    errors = abs(bands[..., :3].astype(int) - aerial_truth(x, y)[1])
    assert errors[has_data].mean() < 15  # the discs are coarser than the pixels
    assert not (has_data & (bands[..., 0] > 200) & (bands[..., 1] < 80)).any()
    photos = photos_showing(x, y)
    assert has_data[photos >= 3].mean() > 0.99
    assert has_data[photos < 2].mean() < 0.15
    assert has_data[photos == 0].mean() < 0.01


def test_the_elevation_is_true_and_gdal_places_it(site, tmp_path):
    path = made(site, "elevation", tmp_path / "e.tif")
    assert cog_validate(path, strict=True)[0]
    median, most = np.quantile(aerial.height_errors(path), [0.5, 1])
    assert median < 0.06
    assert most < 8  # at a wall
    try:
        info = json.loads(subprocess.check_output(["gdalinfo", "-json", path]))
    except FileNotFoundError:
        lacking("gdalinfo is not installed: it is in Debian's gdal-bin")
    assert CRS(info["coordinateSystem"]["wkt"]).to_epsg() == 32633
    assert info["cornerCoordinates"]["center"] == pytest.approx(ORIGIN[:2], abs=5)
    assert "control points" in info["metadata"][""]["VERTICAL_DATUM"]
    assert (info["bands"][0]["noDataValue"], info["bands"][0]["unit"]) == (-9999, "metre")


def test_another_crs_in_feet_from_a_model_that_stays_on_disk(site, tmp_path, monkeypatch):
    monkeypatch.setattr(renderer, "LARGE_BYTES", 0)
    keys = {
        "crs": "+proj=utm +zone=32 +datum=WGS84 +units=ft +vunits=ft",
        "raster_resolution": 0.3048,
    }
    path = made(site, "elevation", tmp_path / "e.tif", **keys)
    with rasterio.open(path) as file:
        assert (file.res, file.units) == (pytest.approx((1, 1)), ("foot",))
    bands, has_data, x, y = aerial.raster(path)
    assert np.median(abs(0.3048 * bands[..., 0] - aerial_truth(x, y)[0])[has_data]) < 0.06
    assert has_data[aerial.on_site(x, y)].all()


def test_the_mesh_is_true_and_its_tiles_meet(site, tmp_path, monkeypatch):
    whole = trimesh.load(made(site, "mesh", tmp_path / "whole.ply"), process=False)
    monkeypatch.setattr(fusion, "TILE_BLOCKS", 6)
    tiled = trimesh.load(made(site, "mesh", tmp_path / "tiled.ply"), process=False)
    for mesh in (whole, tiled):
        points = aerial.to_map(mesh.vertices, site / "scene/frame.json")
        heights, colors = aerial_truth(*points.T[:2])
        assert np.median(abs(points[:, 2] - heights)) < 0.1
        assert (points[:, 2] - heights).max() < 8
        assert abs(mesh.visual.vertex_colors[:, :3].astype(int) - colors).mean() < 15
        assert len(np.unique(mesh.vertices, axis=0)) == len(mesh.vertices)
        assert (mesh.face_normals @ opened(site).up).mean() > 0.8
    borders = [len(trimesh.grouping.group_rows(own.edges_sorted, 1)) for own in (whole, tiled)]
    assert borders[1] == pytest.approx(borders[0], rel=0.02)
    assert tiled.area == pytest.approx(whole.area, rel=0.02)


def test_the_points_are_on_the_map_with_their_colours(site, tmp_path):
    cloud = laspy.read(made(site, "points", tmp_path / "p.laz"))
    assert cloud.header.are_points_compressed
    assert cloud.header.parse_crs().to_epsg() == 32633
    heights, colors = aerial_truth(*cloud.xyz.T[:2])
    assert np.median(abs(cloud.xyz[:, 2] - heights)) < 0.1
    assert abs(cloud.green / 257 - colors[:, 1]).mean() < 15
    assert KDTree(cloud.xyz).query(cloud.xyz, [2])[0].min() > 0


def test_depth_and_normals_are_the_surfaces(site):
    model, true = opened(site), aerial_cameras(WIDTH)[0]
    picture = model.render(model.cameras[true.name], depth=True, normals=True)
    y, x = np.indices(picture.depth.shape, np.float32).reshape(2, -1) + 0.5
    depths = true.rotation[2] @ aerial.trace(*true.rays(x, y))[0] + true.translation[2]
    assert np.median(abs(picture.depth.ravel() / aerial.INPUT_FRAME.scale - depths)) < 0.1
    assert np.median(picture.normal @ model.up) > 0.95


def test_imported_poses_are_placed_by_their_gps_and_stay_as_they_are(site, tmp_path):
    model = opened(site, "by-gps")
    true = np.array([-own.rotation.T @ own.translation for own in aerial_cameras(WIDTH)])
    centers = np.array([camera.center for camera in model.cameras.values()])
    np.testing.assert_allclose(centers, aerial.INPUT_FRAME * true, atol=1e-9)
    placed = aerial.to_map(centers, SceneFolder(site / "by-gps").frame)
    assert abs(placed - ORIGIN - true).max() < 0.3

    export(model, tmp_path / "world.ply", "world", points=False)
    export(model, tmp_path / "input.ply", "input", points=False)
    world, same = (open_splat_file(tmp_path / name).read() for name in ("world.ply", "input.ply"))
    np.testing.assert_array_equal(same.means, model.splats.means)
    np.testing.assert_allclose(np.ptp(world.means[:-3], axis=0)[:2], (140, 120), atol=1.5)
    np.testing.assert_allclose(np.exp(world.log_scales[0, 0]), 0.3, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("points.laz", {"crs": "EPSG:4326"}, "is in degrees"),
        ("points.laz", {"crs": "EPSG:32633+5773"}, "has heights as EGM96"),
        ("elevation.tif", {"raster_resolution": 0.001}, "a photo's pixel 0.37 m. Use 0.2 to"),
        ("elevation.png", {}, "is no .tif file"),
    ],
)
def test_what_cannot_be_made_is_refused(site, tmp_path, name, keys, message):
    with pytest.raises(InputError, match=message):
        made(site, name.partition(".")[0], tmp_path / name, **keys)
    assert not any(tmp_path.iterdir())
