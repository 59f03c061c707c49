"""Surveys without pixels: their photos have only descriptors, or only keypoints and matches."""

import math
from dataclasses import asdict

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from nerfcore.capture.ingest import Inventory
from nerfcore.capture.media.photos import Photo
from nerfcore.capture.sfm.bundle import OBSERVATION, Cameras, Tracks
from nerfcore.capture.sfm.cut import cut_matches, photos_of_parts
from nerfcore.capture.sfm.databases import new_database
from nerfcore.capture.sfm.submodels import Submodel, write_part
from nerfcore.config.folders import SceneFolder
from nerfcore.config.parts import Part
from nerfcore.config.scene import SceneSettings
from nerfcore.formats.colmap import pycolmap
from nerfcore.store.results import INGEST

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


class MatchedSurvey:
    """Cameras 1 apart and 3 above hills. COLMAP projects the points, and noise is added."""

    LENS = 500.0, 320.0, 240.0, -0.05

    def __init__(self, rows, columns, points_per_photo=12, noise=0.3):
        random, self.count = np.random.default_rng(0), rows * columns
        grid = np.column_stack([*np.divmod(np.arange(self.count), columns), [3] * self.count])
        tilts = Rotation.from_rotvec(random.normal(0, 0.1, grid.shape)).as_matrix()
        self.cameras = Cameras(
            tilts @ np.diag([1.0, -1, -1]),
            grid + random.normal(0, 0.1, grid.shape),
            np.tile(self.LENS, (self.count, 1)),
        )
        number = points_per_photo * (rows + 2) * (columns + 2)
        x, y = (random.uniform(-1.5, side + 0.5, number) for side in (rows, columns))
        self.points = np.column_stack([x, y, 0.5 * np.sin(1.7 * x) * np.cos(1.3 * y)])
        lens = pycolmap.Camera(model="SIMPLE_RADIAL", width=640, height=480, params=self.LENS)
        tree, self.seen = KDTree(self.points[:, :2]), []
        for photo, center in enumerate(self.cameras.centers):
            near = random.permutation(tree.query_ball_point(center[:2], 3))
            xy = lens.img_from_cam((self.points[near] - center) @ self.cameras.rotations[photo].T)
            inside = (abs(xy - self.LENS[1:3]) < self.LENS[1:3]).all(axis=1)
            own = np.empty(inside.sum(), OBSERVATION)
            own["point"], own["photo"], own["feature"] = near[inside], photo, range(len(own))
            own["xy"] = xy[inside] + random.normal(0, noise, (len(own), 2))
            self.seen.append(own)

    def submodel(self, photos, seed=None, warp=lambda places: places):
        """True, but for the `warp` of its points and centres; in a random frame, given a `seed`."""
        frame = pycolmap.Sim3d() if seed is None else random_similarity(seed)
        photos = np.array(photos)
        observations = np.concatenate([self.seen[photo] for photo in photos])
        observations["photo"] = np.searchsorted(photos, observations["photo"])
        rotations, centers, intrinsics = (rows[photos] for rows in vars(self.cameras).values())
        tracks = Tracks.of(self.points, np.uint8(self.points * 9 % 256), observations)
        tracks = Tracks(frame * warp(tracks.positions), tracks.colors, tracks.observations)
        return Submodel(
            photos, Cameras(rotations, warp(centers), intrinsics).transformed(frame), tracks
        )

    def write(self, folder, photos_per_part, located=False):
        """The scene as `cut` leaves it. Returns it, and each part's photos."""
        scene, wgs84 = SceneFolder(folder), pycolmap.GPSTransform()
        fixes = wgs84.enu_to_ellipsoid(20 * self.cameras.centers, 40, 10, 0).tolist()
        photos = [
            Photo(f"{n:05}.jpg", 640, 480, 1, "", None, False, "", gps=fix if located else None)
            for n, fix in enumerate(fixes)
        ]
        INGEST.write(scene.ingest, asdict(Inventory("photos", photos, [], {}, "none", [])))
        everything = np.concatenate(self.seen)
        sees = sparse.csr_array(
            (np.ones(len(everything)), (everything["photo"], everything["point"]))
        )
        path = new_database(folder, photos)
        with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
            for photo, own in enumerate(self.seen):
                database.write_keypoints(photo + 1, own["xy"].copy())
            for a, b in zip(*sparse.triu(sees @ sees.T >= 15, 1).nonzero(), strict=True):
                common = np.intersect1d(self.seen[a]["point"], self.seen[b]["point"], True, True)
                geometry = pycolmap.TwoViewGeometry(inlier_matches=np.uint32(common[1:]).T)
                database.write_two_view_geometry(a + 1, b + 1, geometry)
        path.rename(scene.matches)
        cut_matches(scene, SceneSettings(photos_per_part=photos_per_part))
        return scene, photos_of_parts(scene, -(-self.count // photos_per_part))

    def map_parts(self, scene, parts, **models):
        """As the parts' jobs would. `part_3` gives that part's submodels from its photos."""
        for part, photos in zip(Part.all(len(parts)), parts, strict=True):
            mapped = models.get(f"part_{part.number}")
            own = mapped(photos) if mapped else [self.submodel(photos, part.number)]
            write_part(scene, part, photos, own, [])


def random_similarity(seed):
    random = np.random.default_rng(seed)
    rotation = pycolmap.Rotation3d(Rotation.random(random_state=random).as_matrix())
    return pycolmap.Sim3d(np.exp(random.normal(0, 2)), rotation, random.normal(0, 30, 3))
