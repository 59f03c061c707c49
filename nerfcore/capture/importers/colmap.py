"""Reading a capture's own COLMAP model, text or binary."""

import logging
import posixpath
from collections import Counter
from pathlib import Path

from nerfcore.capture.importers.names import PhotoNames
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.posed import PosedScene
from nerfcore.capture.sfm.colmap import posed_images, pycolmap, read_model
from nerfcore.errors import InputError

log = logging.getLogger(__name__)


def read_colmap(capture: Path, inventory: Inventory) -> PosedScene:
    """The model with the most images. `left_out` holds those that it lists in vain."""
    folders = sorted({posixpath.dirname(name) for name in inventory.pose_files})
    models = {folder: read_model(capture / folder) for folder in folders}
    sizes = {folder: model.num_reg_images() for folder, model in models.items()}
    # `colmap image_undistorter` leaves the model of images/ beside the one it started from.
    chosen = max(sizes, key=lambda folder: (sizes[folder], not folder.startswith("distorted/")))
    if len(models) > 1:
        log.warning("%s: using %s, the largest of the models %s", capture, chosen, sizes)
    model = models[chosen]

    photos, images = PhotoNames(capture, inventory), posed_images(model)
    names = list(map(photos.finder([image.name for image in images]), (i.name for i in images)))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(capture / chosen, f"poses {repeated[0]} twice", "Keep one of its poses")
    for image, name in zip(images, names, strict=True):
        image.name = name
        _normalize_rotation(capture / chosen, image)

    missing = {name: "in the model, but missing" for name in names if name not in photos}
    lost_frames = {image.frame_id for image in images if image.name in missing}
    for image in images:
        if image.frame_id in lost_frames:
            missing.setdefault(image.name, "another photo of its rig's frame is missing")
    for frame_id in lost_frames:
        model.deregister_frame(frame_id)
    model.tear_down()
    return PosedScene(model, "colmap", missing, [], None, {"model": chosen, "model_sizes": sizes})


def _normalize_rotation(folder: Path, image: pycolmap.Image) -> None:
    """COLMAP uses a quaternion as it is written, and one of another length shears the camera."""
    pose = image.frame.rig_from_world
    if not abs(pose.rotation.norm() - 1) < 0.01:
        raise InputError(
            folder, f"the rotation of {image.name} is no unit quaternion", "Correct it"
        )
    pose.rotation.normalize()
    image.frame.rig_from_world = pose
