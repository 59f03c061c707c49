"""The matches stage: which features of which photos show the same point."""

import logging
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from nerfcore.capture.colmap import (
    SEED,
    copy_to_scratch,
    internal_name,
    publish_database,
    pycolmap,
    scratch_folder,
)
from nerfcore.capture.ingest import Inventory
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings

log = logging.getLogger(__name__)

Pair = tuple[int, int]  # indices of photos, the lower first

_MOST_EXHAUSTIVE = 150
_NEIGHBOURS = 10


def match_features(scene: SceneFolder, settings: SceneSettings, threads: int) -> None:
    pairs = candidate_pairs(len(Inventory.read(scene).photos), settings.matcher)
    with scratch_folder() as scratch:
        database = copy_to_scratch(scene.features, scratch, "features")
        match_pairs(database, pairs, threads)
        log.info("%d of %d pairs of photos overlap", len(overlapping_pairs(database)), len(pairs))
        publish_database(database, scene.matches)


def candidate_pairs(count: int, matcher: str) -> list[Pair]:
    if matcher == "exhaustive" or (matcher == "auto" and count <= _MOST_EXHAUSTIVE):
        return list(combinations(range(count), 2))
    # The next photos by name, and ever rarer later ones, which tie a long path together.
    gaps = sorted({*range(1, _NEIGHBOURS + 1), *(2**power for power in range(count.bit_length()))})
    return [(first, first + gap) for first in range(count) for gap in gaps if first + gap < count]


def match_pairs(database: Path, pairs: Iterable[Pair], threads: int, guided: bool = False) -> None:
    """Pairs that the database already holds are left as they are."""
    listing = database.with_name("pairs.txt")
    listing.write_text("".join(f"{internal_name(a)} {internal_name(b)}\n" for a, b in pairs))
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = SEED
    pycolmap.match_image_pairs(
        database,
        matching_options=pycolmap.FeatureMatchingOptions(
            num_threads=threads, guided_matching=guided
        ),
        pairing_options=pycolmap.ImportedPairingOptions(match_list_path=listing),
        verification_options=verification,
    )


def rematch(database: Path, left_out: set[int], count: int, threads: int) -> None:
    """Match these photos with all others, using each pair's geometry to find more matches."""
    pairs = sorted({(min(a, b), max(a, b)) for a in left_out for b in range(count) if a != b})
    with pycolmap.Database.open(database) as opened:
        for a, b in pairs:
            opened.delete_two_view_geometry(a + 1, b + 1)
            opened.delete_matches(a + 1, b + 1)
    match_pairs(database, pairs, threads, guided=True)


def overlapping_pairs(database: Path) -> list[Pair]:
    with pycolmap.Database.open(database) as opened:
        pair_ids, inliers = opened.read_two_view_geometry_num_inliers()
    verified = (pair_id for pair_id, count in zip(pair_ids, inliers, strict=True) if count)
    return [(a - 1, b - 1) for a, b in map(pycolmap.pair_id_to_image_pair, verified)]
