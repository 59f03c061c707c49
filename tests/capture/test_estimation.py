import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.ndimage import gaussian_filter

from nerfcore.cache.reader import Cache
from nerfcore.capture import mapping
from nerfcore.capture.caching import build_cache
from nerfcore.capture.features import extract_features
from nerfcore.capture.ingest import ingest
from nerfcore.capture.matches import candidate_pairs, match_features
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError

from support.captures import account, distances_after_alignment, save, shots

SETTINGS = SceneSettings()
COUNT, WIDTH = 20, 192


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


@pytest.mark.parametrize("mapper", ["incremental", "global"])
def test_estimated_poses_are_the_true_ones(untidy, mapper):
    mapping.map_poses(*untidy, SceneSettings(mapper=mapper), threads=2)
    cache = assert_true_poses(*untidy)
    attempts = json.loads(untidy[1].poses.read_text())["attempts"]
    assert attempts == [{"mapper": mapper, "model_sizes": [COUNT]}]

    view = cache.read(3)
    places, seen = view.camera.project(cache.points)
    x, y = places[seen].astype(int).T
    assert np.median(abs(view.pixels.numpy()[y, x] - cache.colors[seen].astype(int))) < 15


def test_the_same_matches_give_the_same_poses(untidy):
    models = []
    for _ in range(2):
        mapping.map_poses(*untidy, SETTINGS, threads=2)
        models.append({path.name: path.read_bytes() for path in untidy[1].sparse.iterdir()})
    assert models[0] == models[1]


def test_a_mapper_that_leaves_photos_out_is_followed_by_another(untidy, monkeypatch):
    def in_fragments(database, threads):
        fragments = [mapping._incremental(database, threads)[0] for _ in range(2)]
        for model, kept in zip(fragments, (3, 12), strict=True):
            for frame in model.reg_frame_ids()[kept:]:
                model.deregister_frame(frame)
        return fragments

    monkeypatch.setitem(mapping._MAPPERS, "incremental", in_fragments)
    monkeypatch.setitem(mapping._MAPPERS, "lenient incremental", lambda *_: [])
    mapping.map_poses(*untidy, SETTINGS, threads=2)
    assert_true_poses(*untidy)
    attempts = json.loads(untidy[1].poses.read_text())["attempts"]
    assert [attempt["model_sizes"][:1] for attempt in attempts] == [[12], [], [COUNT]]


def test_unrelated_photos_stop_with_advice(tmp_path):
    for seed in range(5):
        save(unrelated(seed), tmp_path / f"capture/{seed}.png")
    capture, scene = matched(tmp_path / "capture")
    with pytest.raises(InputError, match=r"only 0 of its 5 photos.*5 match no other.*overlapping"):
        mapping.map_poses(capture, scene, SETTINGS, threads=2)
    assert not scene.sparse.exists()


def test_large_sets_are_not_matched_exhaustively():
    assert len(candidate_pairs(150, "auto")) == 150 * 149 // 2
    pairs = candidate_pairs(1000, "auto")
    assert len(set(pairs)) == len(pairs) < 17 * 1000
    assert {(0, 10), (0, 512), (998, 999)} <= set(pairs)
