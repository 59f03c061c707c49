"""Choosing pairs in large sets, on photos that share descriptors with their true neighbours."""

import numpy as np
import pytest

from nerfcore.capture.sfm.pairs import candidate_pairs

from support.surveys import synthetic_survey


@pytest.mark.parametrize(
    ("located", "shuffled", "expected"),
    [(True, True, "gps"), (False, False, "sequential"), (False, True, "similarity")],
)
def test_the_matcher_fits_the_capture_and_finds_the_neighbours(
    tmp_path, located, shuffled, expected
):
    photos, places, features = synthetic_survey(tmp_path, 400, located, shuffled)
    matcher, pairs = candidate_pairs(photos, features, "auto")
    assert matcher == expected
    assert len(pairs) < 25 * len(photos)
    apart = np.abs(places[:, None] - places).sum(axis=2)
    # Half of these are between rows, which only closing a loop finds.
    neighbours = {(a, b) for a, b in np.argwhere(apart == 1).tolist() if a < b}
    assert len(neighbours & set(pairs)) > 0.98 * len(neighbours)


def test_a_small_set_is_matched_exhaustively(tmp_path):
    photos, _, features = synthetic_survey(tmp_path, 30, True, False)
    assert len(candidate_pairs(photos, features, "auto")[1]) == 30 * 29 // 2
