"""The cut of a match graph into overlapping parts."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from nerfcore.capture.sfm.cut import cut_matches, photos_of_parts
from nerfcore.capture.sfm.databases import copy_renumbered, new_database
from nerfcore.capture.sfm.graph import as_graph, clusters, components, cut, overlaps
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import pycolmap

from support.surveys import MatchedSurvey


def graph_of(places, radius):
    pairs = KDTree(places).query_pairs(radius, output_type="ndarray")
    apart = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    return as_graph(len(places), pairs, 15 + 500 * (1 - apart / radius))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 9), st.floats(0.01, 0.4), st.integers(0, 99))
def test_each_photo_is_in_one_equal_share_and_shares_only_what_matches(size, count, radius, seed):
    graph = graph_of(np.random.default_rng(seed).random((size, 2)), radius)
    cores = cut(graph, np.arange(size), count)
    assert len(cores) == count
    assert sorted(np.concatenate(cores)) == list(range(size))
    assert np.ptp([len(core) for core in cores]) <= 1
    np.testing.assert_equal(cut(graph, np.arange(size), count), cores)
    for core, shared in zip(cores, overlaps(graph, cores), strict=True):
        assert len(shared) <= max(6, round(len(core) / 5))
        assert len({*core, *shared}) == len(core) + len(shared)
        for group in components(graph, np.concatenate([core, shared])):
            assert np.isin(group, core).any()
    sizes = np.bincount(clusters(graph, 8))
    assert sizes.min() > 0
    assert sizes.sum() == size


def test_a_shuffled_grid_is_cut_into_compact_parts():
    places = np.random.default_rng(0).permutation(np.argwhere(np.ones((20, 60))))
    for core in cut(graph_of(places, 2.5), np.arange(1200), 3):
        assert np.ptp(places[core], axis=0).max() <= 20


def test_a_ring_shares_photos_across_its_weakest_link_too():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    graph = graph_of(np.column_stack([np.cos(angles), np.sin(angles)]), 0.1).toarray()
    graph[:20, -20:] /= 10
    graph = as_graph(400, pairs := np.argwhere(np.triu(graph)), graph[tuple(pairs.T)])
    cores = cut(graph, np.arange(400), 4)
    parts = [{*core, *more} for core, more in zip(cores, overlaps(graph, cores), strict=True)]
    for part in parts:
        assert sorted(len(part & other) for other in parts) == [0, 20, 20, 120]


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return MatchedSurvey(5, 6).write(tmp_path_factory.mktemp("scene"), photos_per_part=15)


def test_a_parts_database_holds_its_own_photos_and_their_matches(survey, tmp_path):
    scene, (_, photos) = survey
    copy_renumbered(scene.matches, path := new_database(tmp_path, []), photos)
    with pycolmap.Database.open(path) as own, pycolmap.Database.open(scene.matches) as whole:
        pairs = 0
        for a, photo in enumerate(photos, 1):
            np.testing.assert_equal(own.read_keypoints(a), whole.read_keypoints(photo + 1))
            for b, other in enumerate(photos[a:], a + 1):
                true = whole.read_two_view_geometry(photo + 1, other + 1).inlier_matches
                np.testing.assert_equal(own.read_two_view_geometry(a, b).inlier_matches, true)
                pairs += bool(len(true))
        assert 20 < pairs == own.num_verified_image_pairs() < whole.num_verified_image_pairs()
        assert own.num_keypoints() < whole.num_keypoints()


def test_parts_that_were_planned_for_more_photos_get_none(survey):
    """As for videos, which may give fewer frames than `max_frames`."""
    scene, parts = survey
    cut_matches(scene, SceneSettings(photos_per_part=15), planned=5)
    assert photos_of_parts(scene, 5) == parts
    with pytest.raises(InputError, match=r"is for 5 parts, not 2.*nerfcore cut --parts=2"):
        photos_of_parts(scene, 2)
    cut_matches(scene, SceneSettings(photos_per_part=30), planned=5)
    assert len(json.loads((scene.root / "cut.json").read_text())["parts"]) == 1
    assert photos_of_parts(scene, 5) == []
