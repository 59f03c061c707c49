"""Reading a capture's own COLMAP model, text or binary."""

import logging
import posixpath
from pathlib import Path

from nerfcore.capture.colmap import posed_images, read_model
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.posed import PosedScene

log = logging.getLogger(__name__)


def read_colmap(capture: Path, inventory: Inventory) -> PosedScene:
    """The model with the most images. `left_out` holds those that it lists in vain."""
    folders = sorted({posixpath.dirname(name) for name in inventory.pose_files})
    models = {folder: read_model(capture / folder) for folder in folders}
    sizes = {folder: model.num_reg_images() for folder, model in models.items()}
    chosen = max(sizes, key=sizes.__getitem__)
    if len(models) > 1:
        log.warning("%s: using %s, the largest of the models %s", capture, chosen, sizes)
    model = models[chosen]

    photos = {photo.name for photo in inventory.photos}
    images = posed_images(model)
    names = [posixpath.normpath(image.name.replace("\\", "/")) for image in images]
    prefix = max(("images/", ""), key=lambda start: sum(start + name in photos for name in names))
    missing = {}
    for image, name in zip(images, names, strict=True):
        image.name = prefix + name
        if image.name not in photos:
            missing[image.name] = "in the model, but missing"
            if image.has_pose:
                model.deregister_frame(image.frame_id)
    model.tear_down()
    return PosedScene(model, "colmap", missing, [], None, {"model": chosen, "model_sizes": sizes})
