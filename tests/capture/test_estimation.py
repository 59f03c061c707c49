import json
import shutil
import sqlite3
import tempfile
from contextlib import closing

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from nerfcore.cache.reader import Cache
from nerfcore.capture.caching import build_cache
from nerfcore.capture.ingest import ingest
from nerfcore.capture.sfm import mappers, mapping
from nerfcore.capture.sfm.features import extract_features, gather_features
from nerfcore.capture.sfm.matches import gather_matches, match_features, overlapping_pairs
from nerfcore.capture.sfm.similarity import Similarity
from nerfcore.config.folders import SceneFolder
from nerfcore.config.parts import Part
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap, read_model
from nerfcore.geometry.level import levelling

from support.captures import account, distances_after_alignment, save, shots, to_world

SETTINGS = SceneSettings()
COUNT, WIDTH = 20, 192
TRUE_UP = np.array([0.0, 0.0, 1.0])


def unrelated(seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(144, WIDTH, 3)), (2, 2, 0))
    return np.uint8(np.clip(128 + 400 * noise, 0, 255))


def matched(capture):
    scene = SceneFolder(capture.parent / "scene")
    ingest(capture, scene, SETTINGS, threads=2)
    extract_features(capture, scene, SETTINGS, threads=2)
    match_features(scene, SETTINGS, threads=2)
    return capture, scene


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """Awkward names, two photos rotated by EXIF, and one of something else."""
    capture = tmp_path_factory.mktemp("photos") / "capture"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for number, (_, pixels) in enumerate(shots(COUNT, WIDTH)):
        path = capture / f"day {number // 10}/shot ({number % 10}).png"
        save(np.rot90(pixels), path, exif=exif) if number in (3, 11) else save(pixels, path)
    save(unrelated(0), capture / "stray.png")
    return matched(capture)


def assert_true_poses(capture, scene):
    build_cache(capture, scene, SETTINGS, threads=2)
    cache = Cache(scene)
    true = [-camera.rotation.T @ camera.translation for camera, _ in shots(COUNT, WIDTH)]
    # The cameras are 3.5 from the middle of the scene.
    assert distances_after_alignment([c.center for c in cache.cameras], true).max() < 0.05
    assert account(scene)["stray.png"] == ("skipped", "not posed: matches no photo")
    return cache


def mapped_copy(untidy, folder, **keys):
    scene = SceneFolder(shutil.copytree(untidy[1].root, folder / "scene"))
    mapping.map_poses(untidy[0], scene, SceneSettings(**keys), threads=2)
    return untidy[0], scene


@pytest.fixture(scope="module")
def mapped(untidy, tmp_path_factory):
    """By the default mapper, which is the incremental one."""
    return mapped_copy(untidy, tmp_path_factory.mktemp("mapped"))


@pytest.mark.parametrize("mapper", ["incremental", "global"])
def test_estimated_poses_are_the_true_ones(untidy, mapped, tmp_path, mapper):
    own = mapped if mapper == "incremental" else mapped_copy(untidy, tmp_path, mapper=mapper)
    cache = assert_true_poses(*own)
    attempts = json.loads(own[1].poses.read_text())["attempts"]
    assert attempts == [{"mapper": mapper, "model_sizes": [COUNT]}]

    view = cache.read(3)
    places, seen = view.camera.project(cache.points)
    x, y = places[seen].astype(int).T
    assert np.median(abs(view.pixels.numpy()[y, x] - cache.colors[seen].astype(int))) < 15


def test_the_same_matches_give_the_same_poses(untidy, mapped, tmp_path):
    scenes = mapped[1], mapped_copy(untidy, tmp_path, mapper="incremental")[1]
    first, second = ({p.name: p.read_bytes() for p in scene.sparse.iterdir()} for scene in scenes)
    assert first == second


def test_a_mapper_that_leaves_photos_out_is_followed_by_another(untidy, monkeypatch):
    def in_fragments(database, threads, budget):
        whole = mappers._incremental(database, threads)[0]
        fragments = [pycolmap.Reconstruction(whole), whole]
        for model, kept in zip(fragments, (3, 12), strict=True):
            for frame in model.reg_frame_ids()[kept:]:
                model.deregister_frame(frame)
        return fragments

    monkeypatch.setitem(mappers._MAPPERS, "incremental", in_fragments)
    monkeypatch.setitem(mappers._MAPPERS, "lenient incremental", lambda *_: [])
    mapping.map_poses(*untidy, SETTINGS, threads=2)
    assert_true_poses(*untidy)
    attempts = json.loads(untidy[1].poses.read_text())["attempts"]
    assert [attempt["model_sizes"][:1] for attempt in attempts] == [[12], [], [COUNT]]


def test_a_model_of_nearly_all_is_added_to_and_not_made_again(untidy, tmp_path, monkeypatch):
    def all_but_two(database, threads, budget):
        (model,) = mappers._global(database, threads)
        for frame in model.reg_frame_ids()[-2:]:
            model.deregister_frame(frame)
        return [model]

    others = dict.fromkeys(mappers._MAPPERS, lambda *_: pytest.fail("it began again"))
    monkeypatch.setattr(mappers, "_MAPPERS", others | {"incremental": all_but_two})
    capture, scene = mapped_copy(untidy, tmp_path)
    assert_true_poses(capture, scene)
    assert json.loads(scene.poses.read_text())["attempts"] == [
        {"mapper": "incremental", "model_sizes": [COUNT - 2]},
        {"mapper": "continued incremental", "model_sizes": [COUNT]},
    ]


def test_a_fallback_stops_when_its_registrations_are_spent(untidy, tmp_path, monkeypatch):
    """The first is of a pair."""
    budgets, incremental = [], mappers._incremental

    def with_little_left(database, threads, budget):
        budgets.append(budget)
        return incremental(database, threads, 3) if budget else []

    monkeypatch.setattr(mappers, "_MAPPERS", dict.fromkeys(mappers._MAPPERS, with_little_left))
    monkeypatch.setattr(mappers, "rematch", lambda *_: None)
    with pytest.raises(InputError, match="only 4 of its 21 photos"):
        mapped_copy(untidy, tmp_path)
    assert budgets == [None, 42, 42]


def test_unrelated_photos_stop_with_advice(tmp_path):
    for seed in range(5):
        save(unrelated(seed), tmp_path / f"capture/{seed}.png")
    capture, scene = matched(tmp_path / "capture")
    with pytest.raises(InputError, match=r"only 0 of its 5 photos.*5 match no other.*overlapping"):
        mapping.map_poses(capture, scene, SETTINGS, threads=2)
    assert not scene.sparse.exists()


def test_parts_add_up_to_the_same_matches(untidy, tmp_path):
    capture, whole = untidy
    scene = SceneFolder(shutil.copytree(whole.root, tmp_path / "scene"))
    for part in Part.all(3):
        extract_features(capture, scene, SETTINGS, 2, part)
    gather_features(scene, 3)
    for part in Part.all(2):
        match_features(scene, SETTINGS, 2, part)
    gather_matches(scene, 2)

    def rows(folder, table):
        with closing(sqlite3.connect(folder.matches)) as database:
            return database.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()

    for table in ("cameras", "images", "keypoints", "descriptors", "matches"):
        assert rows(scene, table) == rows(whole, table)
    assert overlapping_pairs(scene.matches) == overlapping_pairs(whole.matches)


def test_databases_are_built_in_scratch_space_and_need_no_display(untidy, tmp_path, monkeypatch):
    opened, original = [], pycolmap.match_image_pairs
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(
        pycolmap, "match_image_pairs", lambda path, **o: (opened.append(path), original(path, **o))
    )
    match_features(untidy[1], SETTINGS, 2, Part(1, 40))
    assert opened[0].is_relative_to(tmp_path)
    assert not list(tmp_path.iterdir())
    assert not list(untidy[1].root.rglob("*-wal"))


def test_photos_that_overlap_most_look_most_alike(untidy):
    with pycolmap.Database.open(untidy[1].matches) as database:
        counts = dict(zip(*database.read_two_view_geometry_num_inliers(), strict=True))
    nearest = Similarity(untidy[1].features, COUNT + 1).nearest(range(COUNT), 4)
    for photo, own in enumerate(nearest):
        shared = [
            counts.get(pycolmap.image_pair_to_pair_id(photo + 1, other + 1), 0)
            for other in range(COUNT)
        ]
        assert np.argmax(shared) in own


def test_without_gps_the_model_is_level(mapped):
    ups = [
        image.cam_from_world().rotation.matrix()[:, 2]
        for image in posed_images(read_model(mapped[1].sparse))
    ]
    true = [camera.rotation @ TRUE_UP for camera, _ in shots(COUNT, WIDTH)]
    assert np.degrees(np.arccos(np.einsum("ij,ij->i", ups, true).min())) < 3


def test_with_gps_the_model_is_metric_and_a_wrong_fix_is_flagged(untidy, tmp_path, caplog):
    capture, scene = untidy[0], SceneFolder(shutil.copytree(untidy[1].root, tmp_path / "scene"))
    rotation = Rotation.from_euler("z", 40, degrees=True).as_matrix() @ levelling(TRUE_UP)
    true = np.array([10 * rotation @ to_world(camera)[:3, 3] for camera, _ in shots(COUNT, WIDTH)])
    measured = true + np.random.default_rng(0).normal(0, 0.3, true.shape)
    measured[5, 0] += 80
    wgs84 = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
    fixes = wgs84.enu_to_ellipsoid(measured, -33.9, 179.9999, 50)
    record = json.loads(scene.ingest.read_text())
    for photo, fix in zip(record["photos"], fixes, strict=False):
        photo["gps"] = fix.tolist()
    scene.ingest.write_text(json.dumps(record))

    mapping.map_poses(capture, scene, SETTINGS, threads=2)
    frame = json.loads(scene.frame.read_text())
    centers = np.array(
        [image.projection_center() for image in posed_images(read_model(scene.sparse))]
    )
    assert abs((centers - centers.mean(0)) - (true - true.mean(0))).max() < 1
    to_earth = np.array(frame["from_sparse"])
    expected = wgs84.enu_to_ecef(true, -33.9, 179.9999, 50)
    assert abs(centers @ to_earth[:3, :3].T + to_earth[:3, 3] - expected).max() < 1
    assert frame["gps"]["far_from_fix"] == ["day 0/shot (5).png"]
    assert frame["gps"]["median_residual"] < 1
    assert "m from its GPS fix" in account(scene)["day 0/shot (5).png"][1]
    assert "shot (5).png" in caplog.text
