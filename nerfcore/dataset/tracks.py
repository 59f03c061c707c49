"""Which training views observe which points, from the scene's COLMAP model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap, read_model
from nerfcore.geometry.camera import Camera, Float64


@dataclass(frozen=True)
class Observations:
    """The keypoints of one view that have a point."""

    points: NDArray[np.intp]  # (N,) indices into the cache's points
    keypoints: Float64  # (N, 2) in the pixels of the cache's undistorted image


@dataclass(frozen=True)
class Tracks:
    observations: dict[int, Observations]  # of each training view
    untracked: NDArray[np.intp]  # the points that have no track, as in an imported cloud


def read_tracks(scene: SceneFolder, cache: Cache) -> Tracks:
    if not len(cache.points) or not scene.sparse.exists():
        none = Observations(np.empty(0, np.intp), np.empty((0, 2)))
        return Tracks(dict.fromkeys(cache.training, none), np.arange(len(cache.points)))
    model = read_model(scene.sparse)
    images, ids = posed_images(model), np.array(sorted(model.point3D_ids()), np.uint64)
    positions = np.array([model.point3D(i).xyz for i in ids.tolist()]).reshape(-1, 3)
    cached = np.isin(positions, cache.points).all(axis=1)  # the cache leaves out infinite ones
    same_views = [image.name for image in images] == cache.names
    if not (same_views and np.array_equal(positions[cached], cache.points)):
        raise InputError(
            scene.sparse, "has changed since the cache was made", "Run `nerfcore cache` again"
        )
    ids = ids[cached]
    lengths = np.array([model.point3D(i).track.length() for i in ids.tolist()])
    return Tracks(
        {view: _observations(images[view], cache.cameras[view], ids) for view in cache.training},
        np.flatnonzero(lengths == 0),
    )


def _observations(image: pycolmap.Image, pinhole: Camera, ids: NDArray[np.uint64]) -> Observations:
    observed = image.get_observation_points2D()
    own_ids = np.array([keypoint.point3D_id for keypoint in observed], np.uint64)
    distorted = np.array([keypoint.xy for keypoint in observed]).reshape(-1, 2)
    rays = np.asarray(image.camera.cam_from_img(distorted)).reshape(-1, 2)
    keypoints = rays * (pinhole.fx, pinhole.fy) + (pinhole.cx, pinhole.cy)
    points = np.searchsorted(ids, own_ids).clip(max=len(ids) - 1)
    inside = ((keypoints >= 0) & (keypoints < (pinhole.width, pinhole.height))).all(axis=1)
    kept = inside & (ids[points] == own_ids)
    return Observations(points[kept], keypoints[kept])
