"""A COLMAP model, text or binary, anywhere in the capture."""

import logging
from collections import Counter
from pathlib import Path
from posixpath import basename, dirname
from typing import TYPE_CHECKING

from nerfcore.capture.importers import Importer
from nerfcore.errors import InputError

if TYPE_CHECKING:
    import pycolmap

    from nerfcore.capture.importing.builder import SceneBuilder

log = logging.getLogger(__name__)

_FILES = {
    f"{stem}.{suffix}"
    for stem in ("cameras", "images", "points3D", "rigs", "frames")
    for suffix in ("bin", "txt")
}


def find(names: list[str]) -> list[str]:
    files = [name for name in names if basename(name) in _FILES]
    # Outside sparse/, one file with such a name is no model, not even a broken one.
    counts = Counter(map(dirname, files))
    return [name for name in files if counts[dirname(name)] > 1 or "sparse" in name.split("/")]


def read(scene: "SceneBuilder") -> None:
    """Take the model with the most images, less those whose photos are missing."""
    from nerfcore.formats.colmap import posed_images, read_model
    from nerfcore.formats.colmap_copy import check_tracks
    from nerfcore.formats.colmap_streams import ModelFiles

    capture, folders = scene.capture, sorted(set(map(dirname, scene.pose_files)))
    files = {folder: ModelFiles(capture / folder) for folder in folders}
    models = {folder: own.poses() for folder, own in files.items()}
    sizes = {folder: model.num_reg_images() for folder, model in models.items()}
    # `colmap image_undistorter` leaves the model of images/ beside the one it started from.
    chosen = max(sizes, key=lambda folder: (sizes[folder], not folder.startswith("distorted/")))
    if len(models) > 1:
        log.warning("%s: using %s, the largest of the models %s", capture, chosen, sizes)
    if next(files[chosen].points(), None):
        scene.model, scene.files = models[chosen], files[chosen]
        check_tracks(scene.files, list(scene.model.images))
    else:  # points may be triangulated, and are then added in memory
        scene.model = read_model(capture / chosen)
    model = scene.model
    scene.details |= {"model": chosen, "model_sizes": sizes}

    images = posed_images(model)
    listed = [image.name for image in images]
    names = list(map(scene.photo_finder(listed), listed))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(capture / chosen, f"poses {repeated[0]} twice", "Keep one of its poses")
    for image, name in zip(images, names, strict=True):
        image.name = name
        _normalize_rotation(capture / chosen, image)

    scene.left_out |= {n: "in the model, but missing" for n in names if n not in scene.photos}
    lost_frames = {image.frame_id for image in images if image.name in scene.left_out}
    for image in images:
        if image.frame_id in lost_frames:
            scene.left_out.setdefault(image.name, "another photo of its rig's frame is missing")
    for frame_id in lost_frames:
        model.deregister_frame(frame_id)
    model.tear_down()


def _normalize_rotation(folder: Path, image: "pycolmap.Image") -> None:
    """COLMAP uses a quaternion as it is written, and one of another length shears the camera."""
    pose = image.frame.rig_from_world
    if not abs(pose.rotation.norm() - 1) < 0.01:
        raise InputError(
            folder, f"the rotation of {image.name} is no unit quaternion", "Correct it"
        )
    pose.rotation.normalize()
    image.frame.rig_from_world = pose


IMPORTER = Importer(find=find, read=read, rank=20, lacks_points=lambda _: False)
