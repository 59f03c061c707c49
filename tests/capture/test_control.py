"""Control points on a long strip of photos that have only keypoints. A unit of it is 20 m."""

import json
import shutil

import numpy as np
import pytest
from pyproj import Transformer

from nerfcore.capture.georeference.blunders import without_blunders
from nerfcore.capture.georeference.control import place_by_control
from nerfcore.capture.georeference.fit import ControlNetwork
from nerfcore.capture.georeference.gcp_list import GcpList, Mark, read_gcp_list
from nerfcore.capture.georeference.marks import MarkedPhotos
from nerfcore.capture.media.photos import Photo
from nerfcore.capture.posed import POSES
from nerfcore.capture.sfm.joining.stage import join_parts
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap, read_model

from support.captures import oriented, true_model
from support.surveys import MatchedSurvey

SURVEY = MatchedSurvey(2, 20, noise=0.7)
SITE = "+proj=tmerc +lat_0=40 +lon_0=10 +ellps=WGS84"
POINTS = np.array([(n % 2 * 1.2 - 0.1, 0.5 + 2.25 * n, 0.2 * np.sin(n)) for n in range(9)])


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    scene, parts = SURVEY.write(tmp_path_factory.mktemp("strip"), 30)
    SURVEY.map_parts(scene, parts)
    join_parts(scene.root, scene, SceneSettings(), 1, len(parts))
    return scene


def rows_of(points=POINTS):
    """Each point has the marks of the three photos that show it best."""
    lens = pycolmap.Camera(model="SIMPLE_RADIAL", width=640, height=480, params=SURVEY.LENS)
    cameras, rows = SURVEY.cameras, []
    for number, point in enumerate(points):
        pixels = lens.img_from_cam(np.matvec(cameras.rotations, point - cameras.centers))
        off_centre = abs(pixels / SURVEY.LENS[1:3] - 1).max(axis=1)
        off_centre[np.linalg.norm(cameras.centers - point, axis=1) > 5] = np.inf
        for photo in off_centre.argsort()[:3]:
            pixel = pixels[photo]
            rows.append([*20 * point, *pixel - 0.5, f"{photo:05}.JPG", f"P{number}"])
    return rows


def placed(mapped, folder, rows, is_imported=False, crs=SITE):
    scene = SceneFolder(shutil.copytree(mapped.root, folder / "scene"))
    if is_imported:
        POSES.write(scene.poses, POSES.read(scene.poses) | {"source": "colmap"})
    (folder / "gcp.txt").write_text("\n".join([crs, *(" ".join(map(str, row)) for row in rows)]))
    place_by_control(scene, read_gcp_list(folder / "gcp.txt"))
    return scene, json.loads(scene.control.read_text())


def camera_errors(scene):
    """(photos, 3), in metres, by way of frame.json and the Earth."""
    matrix = np.array(json.loads(scene.frame.read_text())["from_sparse"])
    centers = np.array(
        [image.projection_center() for image in posed_images(read_model(scene.sparse))]
    )
    earth = centers @ matrix[:3, :3].T + matrix[:3, 3]
    *degrees, heights = Transformer.from_crs(4978, 4979, always_xy=True).transform(*earth.T)
    x, y = Transformer.from_crs(4326, SITE, always_xy=True).transform(*degrees)
    return np.column_stack([x, y, heights]) - 20 * SURVEY.cameras.centers


def rms(errors):
    return np.sqrt(np.square(errors).sum(axis=1).mean())


def test_adjusting_straightens_a_strip_that_a_similarity_cannot(mapped, tmp_path):
    rigid, before = placed(mapped, tmp_path / "a", rows_of(), is_imported=True)
    bent, after = placed(mapped, tmp_path / "b", rows_of())
    assert (before["adjusted"], after["adjusted"]) == (False, True)
    assert before["rejected"] == after["rejected"] == []
    assert rms(camera_errors(bent)) < min(0.25, 0.6 * rms(camera_errors(rigid)))
    assert after["error_m"] < after["left_out_error_m"] < before["left_out_error_m"]
    models = [read_model(own.sparse) for own in (mapped, bent)]
    for model in models:
        model.update_point_3d_errors()
    errors = [model.compute_mean_reprojection_error() for model in models]
    assert errors[1] < 1.03 * errors[0]
    for name in ("images.bin", "points3D.bin"):
        assert (rigid.sparse / name).read_bytes() == (mapped.sparse / name).read_bytes()


def test_a_left_out_error_is_that_of_a_check_point(mapped, tmp_path):
    whole = placed(mapped, tmp_path / "a", rows_of(), is_imported=True)[1]["points"][4]
    rows = [[*row[:6], row[6].replace("P4", "CHK-4")] for row in rows_of()]
    check = placed(mapped, tmp_path / "b", rows, is_imported=True)[1]["points"][0]
    assert (whole["role"], check["role"]) == ("control", "check")
    assert whole["error_m"] < whole["left_out_error_m"] == pytest.approx(check["error_m"], abs=1e-4)


def test_a_rough_survey_does_not_bend_the_model(mapped, tmp_path):
    offsets = np.random.default_rng(0).normal(0, 3, POINTS.shape).repeat(3, axis=0)
    rows = [[*row[:3] + offset, *row[3:]] for row, offset in zip(rows_of(), offsets, strict=True)]
    record = placed(mapped, tmp_path, rows)[1]
    assert not record["adjusted"]
    assert not record["rejected"]


def test_blunders_are_named_and_change_nothing(mapped, tmp_path, caplog):
    rows = rows_of()
    rows[4][3] += 25
    rows[9][5] = "gone.jpg"
    for row in rows[18:21]:
        row[0] += 9
    scene, record = placed(mapped, tmp_path / "a", rows)
    found = {(mark["name"], mark["line"]) for mark in record["rejected"]}
    assert found == {("P1", 6), ("P3", 11), ("P6", 20), ("P6", 21), ("P6", 22)}
    assert f"line 6: the mark of P1 in {rows[4][5]} is set aside" in caplog.text
    assert record["points"][6]["role"] == "blunder"
    assert record["points"][6]["error_m"] == pytest.approx(9, abs=0.5)
    clean = [row for number, row in enumerate(rows) if number not in (4, 9, 18, 19, 20)]
    expected = camera_errors(placed(mapped, tmp_path / "b", clean)[0])
    np.testing.assert_allclose(camera_errors(scene), expected, atol=0.02)


def test_points_in_feet_with_some_heights_missing(mapped, tmp_path):
    rows = [[*np.divide(row[:3], 0.3048), *row[3:]] for row in rows_of()]
    for row in rows[12:15]:
        row[2] = "NaN"
    scene, record = placed(mapped, tmp_path, rows, crs=f"{SITE} +units=ft")
    assert rms(camera_errors(scene)) < 0.5
    assert record["points"][4]["east_north_up_m"][2] == 0


def test_three_heights_fix_the_tilt(mapped, tmp_path):
    rows = [row if row[6] in "P0 P3 P8" else [*row[:2], "NaN", *row[3:]] for row in rows_of()]
    scene, record = placed(mapped, tmp_path, rows, is_imported=True)
    assert not record["rejected"]
    assert max(point["error_m"] for point in record["points"]) < 2
    assert abs(camera_errors(scene)[:, :2]).max() < 20  # the strip is bent, and stays so


def test_without_heights_the_points_are_levelled_with_a_warning(mapped, tmp_path, caplog):
    record = placed(mapped, tmp_path, [[*row[:2], "NaN", *row[3:]] for row in rows_of()])[1]
    assert "do not fix the model's tilt" in caplog.text
    assert record["error_m"] < 2
    assert not record["adjusted"]


def test_a_mistyped_digit_is_a_blunder_and_no_line(mapped, tmp_path):
    rows = [[row[0] + 1e5 * (row[6] == "P2"), *row[1:]] for row in rows_of()]
    record = placed(mapped, tmp_path, rows, is_imported=True)[1]
    assert {mark["name"] for mark in record["rejected"]} == {"P2"}


SQUARE = [(0, 0, 0), (100, 0, 1), (100, 100, 0), (0, 100, 2)]


@pytest.mark.parametrize(
    ("places", "slip", "blunders", "is_unsure"),
    [
        (SQUARE, (0, 0, 2), [], True),  # any corner could be the wrong one
        ([*SQUARE, (50, 50, 0)], (0, 0, 2), [], True),  # or the opposite one
        ([*SQUARE, (50, 50, 0)], (2, 0, 0), [0], False),
        ([*SQUARE, (20, 40, 0), (80, 55, 1)], (0, 0, 2), [0], False),
        ([(0, 0, 0), (30, 0, 0), (60, 0, 0), (30, 50, 0)], (0, 0, 0), [], False),
        ([(0, 0, 0), (30, 0, 0), (60, 0, 0), (90, 0, 0), (30, 50, 0)], (0, 0, 0), [], False),
    ],
)
def test_no_good_point_is_blamed_among_few(places, slip, blunders, is_unsure):
    random, known = np.random.default_rng(0), np.ones((len(places), 3), bool)
    for _ in range(10):
        surveyed = places + random.normal(0, 0.02, known.shape)
        surveyed[0] += slip
        network = ControlNetwork(np.array(places, float), surveyed, known, known)
        used, unsure = without_blunders(network, known[:, 0], least=0.3)
        assert (np.flatnonzero(~used).tolist(), unsure[0]) == (blunders, is_unsure)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: [row[1], row[0], *row[2:]], "X and Y are swapped"),
        (lambda row: [*row[:5], f"x{row[5]}", row[6]], "too few control points: 0 are usable"),
        (lambda row: [row[0] * 7 % 11, row[1] * 7 % 31, *row[2:]], "do not fit its marks"),
    ],
)
def test_a_list_that_cannot_be_right_is_refused(mapped, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        placed(mapped, tmp_path, map(change, rows_of()), is_imported=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_marks_are_in_the_stored_pixels(tmp_path, orientation):
    model = true_model(points=20)
    image = posed_images(model)[0]
    upright = np.zeros((image.camera.height, image.camera.width, 3), np.uint8)
    upright[5, 17] = 255
    stored = np.asarray(oriented(upright, orientation)[0])
    (row,), (column,) = np.nonzero(stored[..., 0])
    photo = Photo(image.name, *stored.shape[1::-1], orientation, "", None, False, "")
    photos = MarkedPhotos(GcpList(tmp_path, None, []), model, [photo], [image.name])
    found = photos.observation(Mark(1, image.name, (column, row)))
    np.testing.assert_allclose(found.xy, (17.5, 5.5))
