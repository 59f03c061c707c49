"""COLMAP's mappers, tried in turn until one has posed all that can be posed."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from nerfcore.capture.ingest import FEWEST_PHOTOS
from nerfcore.capture.sfm.matches import overlapping_pairs, rematch
from nerfcore.capture.sfm.pairs import SMALL_SET
from nerfcore.capture.sfm.runtime import SEED, photo_index, uses_gpu
from nerfcore.formats.colmap import posed_images, pycolmap
from nerfcore.store.records import Record

log = logging.getLogger(__name__)

Model: TypeAlias = pycolmap.Reconstruction
FindMisplaced = Callable[[Model], list[str]]  # the names of images that seem misplaced

# A camera that rests on fewer points can lie anywhere and still reproject well.
_FEWEST_POINTS_SEEN = 15
_TRACKS_PER_VIEW = 250  # enough to place cameras; the other points come back afterwards
_ENOUGH_OF_A_LARGE_SET = 0.9  # to spare it the hours of another mapper


def largest_model(
    database: Path, count: int, first: str, threads: int, misplaced: FindMisplaced
) -> tuple[Model, list[Record]]:
    if first == "auto":
        first = "global" if count > SMALL_SET else "incremental"
    best, attempts = Model(), []

    def keep_best(name: str, models: list[Model]) -> Model:
        for model in models:
            _drop(
                model, [i.name for i in posed_images(model) if i.num_points3D < _FEWEST_POINTS_SEEN]
            )
        sizes = sorted((model.num_reg_images() for model in models), reverse=True)
        log.info("%s mapping of %d photos made models of %s", name, count, sizes)
        attempts.append({"mapper": name, "model_sizes": sizes})
        return max([*models, best], key=lambda model: model.num_reg_images())

    for name in [first, *(name for name in _MAPPERS if name != first)]:
        pycolmap.set_random_seed(SEED)
        before = best
        best = keep_best(name, _MAPPERS[name](database, threads) if matched(database) else [])
        if best.num_reg_images() == before.num_reg_images():
            best = before
        is_global = name == "global" and best is not before
        if is_global:  # which can misplace a camera and still reproject well
            _drop(best, misplaced(best))
        if (left_out := set(range(count)) - posed(best)) and name == first:
            rematch(database, left_out, count, threads)
        if is_global and left_out & matched(database):
            best = keep_best("continued incremental", _incremental(database, threads, True, best))
        is_enough = count > SMALL_SET and best.num_reg_images() >= _ENOUGH_OF_A_LARGE_SET * count
        if is_enough or matched(database) <= posed(best):
            break
    return best, attempts


def _incremental(
    database: Path, threads: int, lenient: bool = False, start: Model | None = None
) -> list[Model]:
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=threads, random_seed=SEED, min_model_size=FEWEST_PHOTOS, extract_colors=False
    )
    if lenient:
        options.mapper.init_min_num_inliers = 50
        options.mapper.init_min_tri_angle = 4
        options.mapper.abs_pose_min_num_inliers = _FEWEST_POINTS_SEEN
        options.triangulation.ignore_two_view_tracks = False
    folder, given = database.parent, dict[str, Path]()
    if start is not None:
        options.multiple_models, options.ba_global_max_refinements = False, 1
        given["input_path"] = folder / "start"
        given["input_path"].mkdir(exist_ok=True)
        start.write(given["input_path"])
    models = pycolmap.incremental_mapping(database, folder, folder / "models", options, **given)
    return list(models.values())


def _global(database: Path, threads: int) -> list[Model]:
    # Calibration rewrites the pairs' geometry, which the other mapper should not inherit.
    copy = Path(shutil.copyfile(database, database.with_name("calibrated.db")))
    pycolmap.calibrate_view_graph(copy, pycolmap.ViewGraphCalibrationOptions(random_seed=SEED))
    options = pycolmap.GlobalPipelineOptions(num_threads=threads, random_seed=SEED)
    options.mapper.track_required_tracks_per_view = _TRACKS_PER_VIEW
    options.mapper.global_positioning.use_gpu = uses_gpu()
    options.mapper.bundle_adjustment.ceres.use_gpu = uses_gpu()
    return list(
        pycolmap.global_mapping(copy, copy.parent, copy.parent / "models", options).values()
    )


_MAPPERS: dict[str, Callable[[Path, int], list[Model]]] = {
    "incremental": _incremental,
    "lenient incremental": lambda database, threads: _incremental(database, threads, lenient=True),
    "global": _global,
}


def _drop(model: Model, names: list[str]) -> None:
    for image in posed_images(model):
        if image.name in names:
            model.deregister_frame(image.frame_id)


def posed(model: Model) -> set[int]:
    return {photo_index(image.name) for image in posed_images(model)}


def matched(database: Path) -> set[int]:
    return {index for pair in overlapping_pairs(database) for index in pair}
