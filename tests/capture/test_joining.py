"""Joining parts whose models are the truth, each in a frame of its own, or have a known fault."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nerfcore.capture.sfm.bundle import Projection
from nerfcore.capture.sfm.joining.alignment import align
from nerfcore.capture.sfm.joining.seams import seam_of
from nerfcore.capture.sfm.joining.stage import join_parts
from nerfcore.config.folders import SceneFolder
from nerfcore.config.parts import Part
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap, read_model

from support.captures import account, distances_after_alignment
from support.surveys import MatchedSurvey, random_similarity

WIDE = MatchedSurvey(13, 13, points_per_photo=6)
NARROW = MatchedSurvey(3, 16, points_per_photo=10)


def tiles():
    """The photos of three by three parts, which share a row or a column."""
    grid = np.arange(WIDE.count).reshape(13, 13)
    return [grid[y : y + 5, x : x + 5].ravel() for y in (0, 4, 8) for x in (0, 4, 8)]


def aligned(models):
    pairs = [(a, b) for a in range(len(models)) for b in range(a + 1, len(models))]
    seams = [seam_of((a, b), models[a], models[b]) for a, b in pairs]
    return align([len(model.photos) for model in models], list(filter(None, seams)))


def assert_true_frames(alignment, tolerance):
    """Submodel n was made in the frame of seed n."""
    first, *others = (frame * random_similarity(n) for n, frame in alignment.frames.items())
    for other in others:
        assert abs((first.inverse() * other) * WIDE.points - WIDE.points).max() < tolerance


def test_known_similarities_are_found_despite_wrong_cameras_and_points():
    random, models = np.random.default_rng(0), []
    for seed, photos in enumerate(tiles()):
        models.append(model := WIDE.submodel(photos, seed))
        points, size = model.tracks.positions, random_similarity(seed).scale
        points += size * random.normal(0, 0.002, points.shape)
        points[::10] += size * random.normal(0, 3, points[::10].shape)
        model.cameras.centers[2] += 5 * size
    alignment = aligned(models)
    assert (len(alignment.frames), len(alignment.seams), alignment.refused) == (9, 12, {})
    assert sorted(seam.agreeing for seam in alignment.seams) == [4] * 6 + [5] * 6
    assert_true_frames(alignment, 0.03)


def test_a_part_that_has_drifted_is_outvoted():
    """Its last column fits its neighbour there, but lies too far from the other three."""
    models = [WIDE.submodel(photos, seed) for seed, photos in enumerate(tiles())]
    models[4] = WIDE.submodel(tiles()[4], 4, lambda p: p + (p[:, 1:2] - 6) ** 3 * [0, 0.03, 0.04])
    alignment = aligned(models)
    assert alignment.drifted == [4]
    assert 4 not in alignment.frames
    assert all(4 in seam.ends for seam in alignment.refused)
    assert_true_frames(alignment, 1e-6)


def test_a_seam_that_no_loop_confirms_is_refused_alone():
    """As if two facades looked alike: both parts are sound, and so is every other seam."""
    models = [WIDE.submodel(photos, seed) for seed, photos in enumerate(tiles())]
    seams = list(aligned(models).seams)
    seams.append(replace(seams[0], ends=(0, 8)))
    alignment = align([25] * 9, seams)
    assert [seam.ends for seam in alignment.refused] == [(0, 8)]
    assert len(alignment.frames) == 9
    assert_true_frames(alignment, 1e-6)


def test_the_jacobians_are_the_slopes_of_colmaps_projection():
    seen, cameras = NARROW.seen[7], NARROW.cameras
    points = NARROW.points[seen["point"]]

    def pixels(step):
        rotation = Rotation.from_rotvec(step[:3]).as_matrix() @ cameras.rotations[7]
        lens = [NARROW.LENS[0] * np.exp(step[6]), *NARROW.LENS[1:3], NARROW.LENS[3] + step[7]]
        camera = pycolmap.Camera(model="SIMPLE_RADIAL", params=lens)
        return camera.img_from_cam(
            (points + step[8:] - cameras.centers[7] - step[3:6]) @ rotation.T
        )

    slopes = np.stack([(pixels(step) - pixels(-step)) / 2e-6 for step in 1e-6 * np.eye(11)], 2)
    projection = Projection(cameras, points, seen)
    residuals, by_point = projection.linearised(np.inf)
    np.testing.assert_allclose(residuals, pixels(np.zeros(11)) - seen["xy"], atol=1e-9)
    np.testing.assert_allclose(
        np.dstack([projection.by_camera(np.inf), by_point]), slopes, atol=1e-5
    )


@pytest.fixture(scope="module")
def cut_once(tmp_path_factory):
    return NARROW.write(tmp_path_factory.mktemp("scene"), photos_per_part=12, located=True)


@pytest.fixture
def join(cut_once, tmp_path):
    """Of four parts in a row. It takes faulty ones, as `map_parts` does."""

    def joined(**models):
        scene = SceneFolder(shutil.copytree(cut_once[0].root, tmp_path / "scene"))
        NARROW.map_parts(scene, cut_once[1], **models)
        join_parts(tmp_path / "capture", scene, SceneSettings(), 1, 4)
        return scene, json.loads(scene.poses.read_text())

    return joined


def centers_and_truth(model):
    images = posed_images(model)
    true = NARROW.cameras.centers[[int(image.name[:5]) for image in images]]
    return np.array([image.projection_center() for image in images]), true


def bent(photos):
    """Domed, and with a wrong focal length, as a survey flown at one height comes out."""
    middle = NARROW.cameras.centers[photos].mean(axis=0)

    def warp(places):
        return places + np.outer(
            0.04 * places[:, 2] + 0.01 * (places - middle)[:, 1] ** 2, [0, 0, 1]
        )

    model = NARROW.submodel(photos, photos[0], warp)
    model.cameras.intrinsics[:, 0] *= 1.04
    return [model]


def test_bent_parts_are_adjusted_to_the_optimum_that_ceres_finds(join, caplog):
    scene, poses = join(part_1=bent, part_2=bent, part_4=bent)
    model = read_model(scene.sparse)
    assert (poses["posed"], poses["faults"], caplog.text) == (48, [], "")
    assert model.is_valid()

    # One track for each point of the ground, and all of it is placed on the Earth.
    lengths = np.bincount(np.concatenate(NARROW.seen)["point"])
    assert (
        0.98 * np.sum(lengths >= 2)
        < poses["points"]
        == model.num_points3D()
        <= np.sum(lengths >= 2)
    )
    assert model.compute_num_observations() > 0.98 * lengths[lengths >= 2].sum()
    centers, true = centers_and_truth(model)
    shift = np.mean(centers - 20 * true, axis=0)
    assert abs(centers - shift - 20 * true).max() < 0.5
    assert json.loads(scene.frame.read_text())["reference"] == "earth"
    for keypoint, seen in zip(model.image(8).points2D, NARROW.seen[7], strict=True):
        point, place = model.point3D(keypoint.point3D_id), NARROW.points[seen["point"]]
        assert abs(point.xyz - shift - 20 * place).max() < 1
        np.testing.assert_equal((keypoint.xy, point.color), (seen["xy"], np.uint8(place * 9 % 256)))

    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() == pytest.approx(poses["reprojection_error"])
    options = pycolmap.BundleAdjustmentOptions()
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    pycolmap.bundle_adjustment(model, options)
    assert distances_after_alignment(centers, 20 * true).max() > 0.05
    assert distances_after_alignment(centers_and_truth(model)[0], centers).max() < 0.01


def scrambled(photos):
    model = NARROW.submodel(photos)
    order = np.random.default_rng(0).permutation(len(model.tracks.positions))
    return [replace(model, tracks=replace(model.tracks, positions=model.tracks.positions[order]))]


def test_a_part_that_fits_no_other_is_named_and_left_out(join, caplog):
    scene, poses = join(part_4=scrambled)
    assert "part 4 is left out with 9 photos, as it does not fit part 3" in caplog.text
    assert "part 3 and part 4 are not aligned, as only 0 of" in caplog.text
    assert "Set another `photos_per_part`" in caplog.text
    assert [seam["between"] for seam in poses["seams"] if seam["fault"]] == [["part 3", "part 4"]]
    assert list(account(scene).values()).count(("skipped", "not posed: part 4 is left out")) == 9
    assert distances_after_alignment(*centers_and_truth(read_model(scene.sparse))).max() < 0.03


def test_fragments_are_joined_where_they_fit_and_else_cost_nothing(join, caplog):
    def in_pieces(photos):
        columns = np.array(photos) % 16
        halves = [np.array(photos)[side] for side in (columns <= 6, columns > 6)]
        return [*(NARROW.submodel(half, 9) for half in halves), *scrambled(halves[1][:6])]

    def also_to_the_left(photos):
        return [NARROW.submodel(sorted({*photos, 6, 22, 38}), 5)]

    _, poses = join(part_2=in_pieces, part_3=also_to_the_left)
    assert (poses["posed"], caplog.text) == (48, "")


def test_with_most_parts_lost_the_scene_fails_and_names_them(join, tmp_path):
    with pytest.raises(
        InputError, match=r"only \d+ of its 48.*part 2 could pose none.*part 3 is left"
    ):
        join(part_2=lambda photos: [], part_3=scrambled)
    assert not (tmp_path / "scene/sparse").exists()


def test_parts_that_adjustment_cannot_bring_together_are_named(join, monkeypatch, caplog):
    def torn(cameras, *_):
        is_first = np.arange(48) % 16 < 4
        cameras.centers[is_first] += 0.15 * (cameras.centers[16] - cameras.centers[0])
        cameras.centers[[14, 15, 30, 31]] += 0.2 * (cameras.centers[:4] - cameras.centers[17:21])
        return cameras

    monkeypatch.setattr("nerfcore.capture.sfm.joining.stage.adjust", torn)
    join()
    assert "part 1 and part 2 are not aligned, as after adjustment only" in caplog.text
    assert "photos of part 4 do not fit the joined parts" in caplog.text


def test_a_damaged_part_or_one_of_another_cut_is_refused(cut_once, tmp_path):
    scene, parts = SceneFolder(shutil.copytree(cut_once[0].root, tmp_path / "s")), cut_once[1]
    NARROW.map_parts(scene, parts[::-1])
    with pytest.raises(InputError, match=r"another cut.*nerfcore map --part=1-of-4"):
        join_parts(tmp_path, scene, SceneSettings(), 1, 4)
    NARROW.map_parts(scene, parts)
    (scene.part("map", str(Part(2, 4))) / "0.npz").write_bytes(b"PK\3\4")
    with pytest.raises(InputError, match="map-2-of-4: is not a whole"):
        join_parts(tmp_path, scene, SceneSettings(), 1, 4)
