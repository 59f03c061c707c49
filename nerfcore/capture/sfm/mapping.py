"""The map stage: camera poses and a sparse cloud from the matches, level and if possible metric."""

import logging
from pathlib import Path

import numpy as np

from nerfcore.capture.georeference.gps import Placement, place
from nerfcore.capture.ingest import FEWEST_PHOTOS, Inventory, summarise
from nerfcore.capture.media.photos import Photo, Source
from nerfcore.capture.posed import PosedScene, rotations_of, save_posed_scene
from nerfcore.capture.sfm import mappers
from nerfcore.capture.sfm.databases import (
    FEATURES,
    MATCHES,
    copy_rows,
    new_database,
    scratch_folder,
)
from nerfcore.capture.sfm.points import color_points
from nerfcore.capture.sfm.runtime import photo_index
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap
from nerfcore.geometry.level import levelling, up_direction
from nerfcore.store.records import Record

log = logging.getLogger(__name__)


def map_poses(capture: Path, scene: SceneFolder, settings: SceneSettings, threads: int) -> None:
    inventory = Inventory.read(scene)
    photos = inventory.photos
    use_gps = settings.gps and any(photo.gps for photo in photos)

    def misplaced(model: pycolmap.Reconstruction) -> list[str]:
        placement = _placement(model, photos) if use_gps else None
        return list(placement.far) if isinstance(placement, Placement) else []

    with scratch_folder() as scratch:
        database = new_database(scratch, photos)
        copy_rows(scene.matches, database, FEATURES + MATCHES, "matches")
        model, attempts = mappers.largest_model(
            database, len(photos), settings.mapper, threads, misplaced
        )
        matched = mappers.matched(database)

    posed = mappers.posed(model)
    if len(posed) < max(FEWEST_PHOTOS, len(photos) / 2):
        raise InputError(
            capture,
            f"only {len(posed)} of its {len(photos)} photos could be posed together"
            f" ({len(photos) - len(matched)} match no other photo)",
            "Use sharp photos of one still, textured scene, each overlapping the next by two "
            "thirds, and move between shots rather than turn on the spot. For dull surfaces, "
            "raise `max_features`",
        )
    model.tear_down()
    model.normalize()
    color_points(model, Source(capture, scene.frames), photos, threads)
    frame, remarks = _orient(capture, model, photos, use_gps)
    for image in posed_images(model):
        image.name = photos[photo_index(image.name)].name
    unposed = {
        photo.name: "not posed: "
        + ("too little overlap with the largest model" if i in matched else "matches no photo")
        for i, photo in enumerate(photos)
        if i not in posed
    }
    details = {"attempts": attempts, "reprojection_error": model.compute_mean_reprojection_error()}
    upright = [photos[i].name for i in sorted(posed) if photos[i].orientation != 1]
    result = PosedScene(model, "estimated", unposed, upright, None, details, frame, remarks)
    save_posed_scene(scene, inventory, result)


def _placement(
    model: pycolmap.Reconstruction, photos: list[Photo], real_names: bool = False
) -> Placement | str:
    images = posed_images(model)
    own = [photos[photo_index(image.name)] for image in images]
    names = [photo.name for photo in own] if real_names else [image.name for image in images]
    centers = np.array([image.projection_center() for image in images])
    return place(names, centers, rotations_of(model), [photo.gps for photo in own])


def _orient(
    capture: Path, model: pycolmap.Reconstruction, photos: list[Photo], use_gps: bool
) -> tuple[Record, dict[str, str]]:
    """Move the model so that z is up. Returns its frame.json, and remarks on photos."""
    placement = _placement(model, photos, real_names=True) if use_gps else None
    if isinstance(placement, Placement):
        model.transform(pycolmap.Sim3d(placement.matrix))
        log.info("placed by GPS, with a median residual of %.2f m", placement.median)
        far = {name: f"{metres:.0f} m from its GPS fix" for name, metres in placement.far.items()}
        if far:
            log.warning("%s: check the pose or the fix of %s", capture, summarise(far))
        return placement.record() | {"up": [0, 0, 1]}, far
    if placement:
        log.warning("%s: the model has no scale or heading, as %s", capture, placement)
    level = pycolmap.Rotation3d(levelling(up_direction(rotations_of(model))))
    model.transform(pycolmap.Sim3d(1.0, level, np.zeros(3)))
    frame = {"reference": "none", "from_sparse": np.eye(4).tolist(), "levelled_by": "cameras"}
    return frame | {"up": [0, 0, 1]}, {}
