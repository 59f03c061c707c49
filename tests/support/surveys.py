"""A survey without pixels: each photo has the descriptors of the ground that it covers."""

import math

import numpy as np

from nerfcore.capture.media.photos import Photo
from nerfcore.capture.sfm.databases import new_database
from nerfcore.formats.colmap import pycolmap

_COVERED, _PER_CELL = 3, 20


def synthetic_survey(folder, count, located, shuffled):
    """Flown row by row: (photos, their places on a grid, a database of features)."""
    random, side = np.random.default_rng(0), math.isqrt(count - 1) + 1
    rows, columns = np.divmod(np.arange(count), side)
    places = np.column_stack([rows, np.where(rows % 2, side - 1 - columns, columns)])
    places = random.permutation(places) if shuffled else places
    fixes = [(40 + 2e-4 * y, 10 + 2.6e-4 * x, 100.0) if located else None for y, x in places]
    photos = [
        Photo(f"{n}.jpg", 64, 48, 1, "", None, False, "", gps=fix) for n, fix in enumerate(fixes)
    ]
    ground = random.integers(100, size=(side + _COVERED, side + _COVERED, _PER_CELL, 128))
    path = new_database(folder, photos)
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for number, (y, x) in enumerate(places, 1):
            seen = ground[y : y + _COVERED, x : x + _COVERED].reshape(-1, 128)
            noisy = np.uint8(seen + random.integers(10, size=seen.shape))
            database.write_descriptors(
                number, pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, noisy)
            )
    return photos, places, path
