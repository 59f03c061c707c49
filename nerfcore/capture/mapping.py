"""The map stage: camera poses and a sparse cloud, from the matches."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nerfcore.capture.colmap import (
    SEED,
    copy_to_scratch,
    photo_index,
    posed_images,
    pycolmap,
    scratch_folder,
)
from nerfcore.capture.ingest import FEWEST_PHOTOS, Inventory
from nerfcore.capture.matches import overlapping_pairs, rematch
from nerfcore.capture.photos import Photo, on_black
from nerfcore.capture.posed import PosedScene, save_posed_scene
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.store.records import Record

log = logging.getLogger(__name__)

Models = list[pycolmap.Reconstruction]

# A camera that rests on fewer points can lie anywhere and still reproject well.
_FEWEST_POINTS_SEEN = 15


def map_poses(capture: Path, scene: SceneFolder, settings: SceneSettings, threads: int) -> None:
    inventory = Inventory.read(scene)
    photos = inventory.photos
    with scratch_folder() as scratch:
        database = copy_to_scratch(scene.matches, scratch, "matches")
        model, attempts = _largest_model(database, len(photos), settings.mapper, threads)
        matched = _matched(database)

    posed = _posed(model)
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
    _color_points(model, capture, photos)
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
    save_posed_scene(
        scene, inventory, PosedScene(model, "estimated", unposed, upright, None, details)
    )


def _largest_model(
    database: Path, count: int, first: str, threads: int
) -> tuple[pycolmap.Reconstruction, list[Record]]:
    """Try the mappers in turn, until every photo that matches another is posed."""
    order = [first, *(name for name in _MAPPERS if name != first)]
    best, attempts = pycolmap.Reconstruction(), []
    for name in order:
        pycolmap.set_random_seed(SEED)
        models = _MAPPERS[name](database, threads) if _matched(database) else []
        for model in models:
            _drop_weak_images(model)
        sizes = sorted((model.num_reg_images() for model in models), reverse=True)
        log.info("%s mapping of %d photos made models of %s", name, count, sizes)
        attempts.append({"mapper": name, "model_sizes": sizes})
        best = max([best, *models], key=lambda model: model.num_reg_images())
        left_out = set(range(count)) - _posed(best)
        if left_out and name == first:
            rematch(database, left_out, count, threads)
        if not left_out & _matched(database):
            break
    return best, attempts


def _incremental(database: Path, threads: int, lenient: bool = False) -> Models:
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=threads, random_seed=SEED, min_model_size=FEWEST_PHOTOS, extract_colors=False
    )
    if lenient:
        options.mapper.init_min_num_inliers = 50
        options.mapper.init_min_tri_angle = 4
        options.mapper.abs_pose_min_num_inliers = _FEWEST_POINTS_SEEN
        options.triangulation.ignore_two_view_tracks = False
    folder = database.parent
    return list(pycolmap.incremental_mapping(database, folder, folder / "models", options).values())


def _global(database: Path, threads: int) -> Models:
    # Calibration rewrites the pairs' geometry, which the other mapper should not inherit.
    copy = Path(shutil.copyfile(database, database.with_name("calibrated.db")))
    pycolmap.calibrate_view_graph(copy, pycolmap.ViewGraphCalibrationOptions(random_seed=SEED))
    options = pycolmap.GlobalPipelineOptions(num_threads=threads, random_seed=SEED)
    return list(
        pycolmap.global_mapping(copy, copy.parent, copy.parent / "models", options).values()
    )


# Global mapping comes last unless asked for: it can misplace a camera without any sign.
_MAPPERS: dict[str, Callable[[Path, int], Models]] = {
    "incremental": _incremental,
    "lenient incremental": lambda database, threads: _incremental(database, threads, lenient=True),
    "global": _global,
}


def _drop_weak_images(model: pycolmap.Reconstruction) -> None:
    for image in posed_images(model):
        if image.num_points3D < _FEWEST_POINTS_SEEN:
            model.deregister_frame(image.frame_id)


def _posed(model: pycolmap.Reconstruction) -> set[int]:
    return {photo_index(image.name) for image in posed_images(model)}


def _matched(database: Path) -> set[int]:
    return {index for pair in overlapping_pairs(database) for index in pair}


def _color_points(model: pycolmap.Reconstruction, capture: Path, photos: list[Photo]) -> None:
    ids = np.array(sorted(model.point3D_ids()))
    sums, counts = np.zeros((len(ids), 3)), np.zeros((len(ids), 1))
    for image in posed_images(model):
        photo = photos[photo_index(image.name)]
        pixels = np.asarray(on_black(photo.load(capture, upright=True)))
        seen = image.get_observation_points2D()
        places = np.array([point.xy for point in seen]).reshape(-1, 2)
        x, y = places.astype(int).clip(0, np.subtract(photo.size(upright=True), 1)).T
        rows = np.searchsorted(ids, [point.point3D_id for point in seen])
        np.add.at(sums, rows, pixels[y, x])
        np.add.at(counts, rows, 1)
    for point_id, color in zip(ids, np.rint(sums / counts.clip(min=1)), strict=True):
        model.point3D(point_id).color = color.astype(np.uint8)
