"""Which views observe which points, from the scene's COLMAP model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images
from nerfcore.formats.colmap_streams import ModelFiles
from nerfcore.geometry.camera import Float64


@dataclass(frozen=True)
class Observations:
    """The keypoints of one view that have a point."""

    points: NDArray[np.intp]  # (N,) indices into the cache's points
    keypoints: Float64  # (N, 2) in the pixels of the cache's undistorted image


class Tracks:
    """They stay on disk, and are read one view at a time."""

    untracked: NDArray[np.intp]  # the points that have no track, as in an imported cloud

    def __init__(self, scene: SceneFolder, cache: Cache) -> None:
        self._cameras, self._files = cache.cameras, ModelFiles(scene.sparse)
        self._ids = np.empty(0, np.int64)  # of the cache's points
        if not len(cache.points) or not scene.sparse.exists():
            self.untracked = np.arange(len(cache.points))
            return
        self._poses = self._files.poses()
        self._images = posed_images(self._poses)
        same_views = [image.name for image in self._images] == cache.names
        if not (same_views and np.array_equal(self._files.point_cloud()[0], cache.points)):
            raise InputError(
                scene.sparse, "has changed since the cache was made", "Run `nerfcore cache` again"
            )
        ids, untracked = [], []
        for batch in self._files.points():
            cached = batch.records[batch.is_finite]
            ids.append(cached["id"].copy())
            untracked.append(cached["id"][cached["length"] == 0])
        self._ids = np.concatenate(ids)
        self._ids.sort()
        self.untracked = np.searchsorted(self._ids, np.concatenate(untracked))

    def observations(self, view: int) -> Observations:
        if not len(self._ids):
            return Observations(np.empty(0, np.intp), np.empty((0, 2)))
        image, pinhole = self._images[view], self._cameras[view]
        found = self._files.keypoints(image.image_id)
        points = np.searchsorted(self._ids, found["point"]).clip(max=len(self._ids) - 1)
        has_point = self._ids[points] == found["point"]
        rays = np.asarray(image.camera.cam_from_img(found["xy"][has_point])).reshape(-1, 2)
        keypoints = rays * (pinhole.fx, pinhole.fy) + (pinhole.cx, pinhole.cy)
        inside = ((keypoints >= 0) & (keypoints < (pinhole.width, pinhole.height))).all(axis=1)
        return Observations(points[has_point][inside], keypoints[inside])
