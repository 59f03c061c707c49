"""The import stage: poses that came with the capture, checked against its photos."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcore.capture.discovery.layouts import NO_POSES
from nerfcore.capture.importers import importers
from nerfcore.capture.importing.builder import SceneBuilder
from nerfcore.capture.ingest import FEWEST_PHOTOS, Inventory, summarise
from nerfcore.capture.media.photos import Photo, Source, same_shape
from nerfcore.capture.posed import PosedScene, save_posed_scene
from nerfcore.capture.sfm.points import triangulate
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap

log = logging.getLogger(__name__)

_ESTIMATE = "or set `poses: estimate` on the scene"


def import_poses(
    capture: Path, scene: SceneFolder, threads: int = 1, is_matched: bool = True, gps: bool = True
) -> None:
    """`is_matched` says that the scene's matches, if it has any, are of these photos."""
    inventory = Inventory.read(scene)
    if inventory.kind == NO_POSES:
        raise InputError(capture, "holds no poses", "Run `nerfcore features`, `matches` and `map`")
    posed = _read(capture, inventory)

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
    details = dict(posed.details)
    if resized := [
        i for i in images if photos[i.name].size(i.name in upright)[0] != i.camera.width
    ]:
        details["resized"] = len(resized)
        first = resized[0]
        sizes = first.camera.width, photos[first.name].size(first.name in upright)[0]
        log.warning("%s: %d photos posed %d wide are now %d wide", capture, len(resized), *sizes)
    is_matched = is_matched and scene.matches.is_file()
    has_points = posed.files or posed.model.num_points3D()
    if is_matched and not has_points and "times" not in details:
        source = Source(capture, scene.frames)
        details |= triangulate(
            posed.model, set(upright), scene.matches, source, inventory.photos, threads
        )
    posed = replace(posed, upright=upright, left_out=unlisted | posed.left_out, details=details)
    save_posed_scene(scene, inventory, posed, gps=gps)


def _read(capture: Path, inventory: Inventory) -> PosedScene:
    built = SceneBuilder(capture, inventory)
    importers()[inventory.kind].read(built)
    held_out = sorted(built.held_out) or None
    return PosedScene(
        built.model, inventory.kind, built.left_out, [], held_out, built.details, files=built.files
    )


def _needs_rotation(capture: Path, photo: Photo, image: pycolmap.Image) -> bool:
    """Whether the pose is for the EXIF-rotated photo. As in COLMAP, not if the stored one fits."""
    camera, path = image.camera, capture / photo.name
    numbers = [*image.cam_from_world().matrix().ravel(), *camera.params]
    if not camera.is_perspective():
        raise InputError(
            path,
            f"its camera model, {camera.model_name}, cannot be undistorted to a pinhole",
            "Cut the panoramas into perspective views",
        )
    if (
        not (np.abs(numbers) < 1e15).all()
        or min(camera.focal_length_x, camera.focal_length_y, camera.width, camera.height) <= 0
    ):
        raise InputError(path, "its pose or camera is not valid", f"Correct it, {_ESTIMATE}")
    for upright in (False, True):
        if same_shape(photo.size(upright), (camera.width, camera.height)):
            return upright
    raise InputError(
        path,
        f"is {photo.width}x{photo.height}, but was posed as {camera.width}x{camera.height}",
        f"Use the photos that the poses were made from, {_ESTIMATE}",
    )
