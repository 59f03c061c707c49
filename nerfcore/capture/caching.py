"""The cache stage: the posed photos, undistorted and resized, with the split frozen."""

import logging
import shutil
from functools import lru_cache
from pathlib import Path

import numpy as np

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.writer import Picture, write_cache
from nerfcore.capture.colmap import point_cloud, posed_images, pycolmap, read_model
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.posed import POSES
from nerfcore.capture.undistort import RESIZE_METHOD, Undistortion, reduced_size
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Camera
from nerfcore.store.atomic import disk_full

log = logging.getLogger(__name__)

_HOLD_OUT_EVERY = 8


def build_cache(capture: Path, scene: SceneFolder, settings: SceneSettings, threads: int) -> None:
    photos = {photo.name: photo for photo in Inventory.read(scene).photos}
    poses, model = POSES.read(scene.poses), read_model(scene.sparse)
    images = posed_images(model)
    if stranger := next((image.name for image in images if image.name not in photos), None):
        raise InputError(scene.sparse, f"poses {stranger}, which is gone", "Make the poses again")
    upright = set(poses["upright"])
    held_out = set(poses["held_out"] or [image.name for image in images[::_HOLD_OUT_EVERY]])
    channels = 4 if any(photos[image.name].has_alpha for image in images) else 3
    sizes = {
        image.name: reduced_size(photos[image.name].size(image.name in upright), settings.max_size)
        for image in images
    }
    needed = channels * sum(width * height for width, height in sizes.values())
    if needed > (free := shutil.disk_usage(scene.root).free):
        raise disk_full(
            scene.cache, f"it needs {needed / 1e6:.1f} MB, and {free / 1e6:.1f} are free"
        )

    @lru_cache(maxsize=4)
    def undistortion(camera_id: int, size: tuple[int, int]) -> Undistortion:
        return Undistortion(model.camera(camera_id), size)

    def picture(image: pycolmap.Image) -> Picture:
        name, lens = image.name, undistortion(image.camera_id, sizes[image.name])
        if lens.valid is not None and not lens.valid.any():
            raise InputError(capture / name, "its camera sees none of it", "Check the intrinsics")
        pixels = lens.apply(photos[name].load(capture, name in upright))
        if pixels.shape[2] < channels:
            pixels = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
        pose = image.cam_from_world().matrix()
        (fx, fy), (cx, cy) = lens.focal.tolist(), lens.principal.tolist()
        camera = Camera(
            *lens.size,
            fx,
            fy,
            cx,
            cy,
            pose[:, :3],
            pose[:, 3],
            time=poses.get("times", {}).get(name),
        )
        return Picture(name, camera, name in held_out, pixels, lens.valid)

    protocol = {
        "split": "the dataset's" if poses["held_out"] else f"every {_HOLD_OUT_EVERY}th by name",
        "max_size": settings.max_size,
        "resize": RESIZE_METHOD,
    }
    pictures = prefetch(picture, images, ahead=threads, threads=threads)
    write_cache(scene, pictures, *point_cloud(model), protocol)
    log.info("cached %d views, %d held out, in %.0f MB", len(images), len(held_out), needed / 1e6)
