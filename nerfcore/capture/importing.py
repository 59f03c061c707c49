"""The import stage: poses that came with the capture, checked against its photos."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcore.capture.blender import read_blender
from nerfcore.capture.colmap import posed_images, pycolmap
from nerfcore.capture.colmap_import import read_colmap
from nerfcore.capture.ingest import FEWEST_PHOTOS, Inventory, summarise
from nerfcore.capture.photos import Photo
from nerfcore.capture.posed import save_posed_scene
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError

log = logging.getLogger(__name__)

_ESTIMATE = "or set `poses: estimate` on the scene"


def import_poses(capture: Path, scene: SceneFolder) -> None:
    inventory = Inventory.read(scene)
    if inventory.kind == "photos":
        raise InputError(capture, "holds no poses", "Run `nerfcore features`, `matches` and `map`")
    posed = {"colmap": read_colmap, "blender": read_blender}[inventory.kind](capture, inventory)

    photos = {photo.name: photo for photo in inventory.photos}
    images = posed_images(posed.model)
    listed = len(images) + len(posed.left_out)
    if len(images) < max(FEWEST_PHOTOS, listed / 2):
        missing = summarise(
            {name: inventory.skipped.get(name, why) for name, why in posed.left_out.items()}
        )
        raise InputError(
            capture,
            f"has poses for only {len(images)} usable photos"
            + (f"; not {missing}" * bool(missing)),
            f"Add the photos that the poses were made from, {_ESTIMATE}",
        )
    upright = [
        image.name for image in images if _needs_rotation(capture, photos[image.name], image)
    ]
    used = {image.name for image in images}
    unlisted = {name: "has no pose" for name in photos if name not in used}
    posed = replace(posed, upright=upright, left_out=unlisted | posed.left_out)
    save_posed_scene(scene, inventory, posed)


def _needs_rotation(capture: Path, photo: Photo, image: pycolmap.Image) -> bool:
    """COLMAP poses the pixels as stored, so rotate only where the camera's shape demands it."""
    camera, path = image.camera, capture / photo.name
    numbers = [*image.cam_from_world().matrix().ravel(), *camera.params]
    if not camera.is_perspective():
        raise InputError(
            path,
            f"its camera model, {camera.model_name}, cannot be undistorted to a pinhole",
            "Cut the panoramas into perspective views",
        )
    if (
        not np.isfinite(numbers).all()
        or min(camera.focal_length_x, camera.focal_length_y, camera.width, camera.height) <= 0
    ):
        raise InputError(path, "its pose or camera is not valid", f"Correct it, {_ESTIMATE}")
    for upright in (False, True):
        width, height = photo.size(upright)
        # Resizing rounds each side by up to a pixel.
        if abs(width * camera.height - height * camera.width) <= max(camera.width, camera.height):
            if width != camera.width:
                log.info("%s was posed %d wide and is %d wide", path, camera.width, width)
            return upright
    raise InputError(
        path,
        f"is {photo.width}x{photo.height}, but was posed as {camera.width}x{camera.height}",
        f"Use the photos that the poses were made from, {_ESTIMATE}",
    )
