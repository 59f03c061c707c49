"""COLMAP's mappers, tried in turn until one has posed nearly all that can be posed.

What follows the first is bounded by counts and not by the clock, so the poses are repeatable.
"""

import itertools
import logging
import shutil
from collections.abc import Callable
from functools import partial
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
FEWEST_POINTS_SEEN = 15
_TRACKS_PER_VIEW = 250  # enough to place cameras; the other points come back afterwards
_NEARLY_ALL = 0.9  # of the photos that match. Such a model is added to, and not made again
# COLMAP starts again from the photos that it left out, and poses their neighbours again each time.
_REGISTRATIONS_PER_PHOTO, _INITIAL_PAIRS = 2, 20


def mapped_models(
    database: Path, count: int, first: str, threads: int, misplaced: FindMisplaced
) -> tuple[list[Model], list[Record]]:
    """The largest model, and then any others that its mapper made; and a record of each attempt."""
    if first == "auto":
        first = "global" if count > SMALL_SET else "incremental"
    models, attempts = [Model()], []

    def ranked(name: str, made: list[Model]) -> list[Model]:
        for model in made:
            _drop(
                model, [i.name for i in posed_images(model) if i.num_points3D < FEWEST_POINTS_SEEN]
            )
        made = sorted(made, key=Model.num_reg_images, reverse=True)
        sizes = [model.num_reg_images() for model in made]
        log.info("%s mapping of %d photos made models of %s", name, count, sizes)
        attempts.append({"mapper": name, "model_sizes": sizes})
        return made or [Model()]

    def is_nearly_all() -> bool:
        return len(posed(models[0])) >= _NEARLY_ALL * len(matched(database))

    for name in [first, *(name for name in _MAPPERS if name != first)]:
        pycolmap.set_random_seed(SEED)
        budget = None if name == first else _REGISTRATIONS_PER_PHOTO * count
        made = ranked(name, _MAPPERS[name](database, threads, budget) if matched(database) else [])
        if is_better := made[0].num_reg_images() > models[0].num_reg_images():
            models = made
        if is_global := name == "global" and is_better:
            _drop(models[0], misplaced(models[0]))  # it can misplace one that still reprojects well
        if (left_out := set(range(count)) - posed(models[0])) and name == first:
            rematch(database, left_out, count, threads)
        if left_out & matched(database) and (is_global or is_nearly_all()):
            budget = _REGISTRATIONS_PER_PHOTO * len(left_out)
            made = _incremental(database, threads, budget, lenient=True, start=models[0])
            models[0] = max(
                ranked("continued incremental", made)[0], models[0], key=Model.num_reg_images
            )
        if is_nearly_all():
            break
    return models, attempts


def _incremental(
    database: Path,
    threads: int,
    budget: int | None = None,
    lenient: bool = False,
    start: Model | None = None,
) -> list[Model]:
    """It stops with what it has after `budget` registrations, of a photo or of a first pair."""
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=threads, random_seed=SEED, min_model_size=FEWEST_PHOTOS, extract_colors=False
    )
    if lenient:
        options.mapper.init_min_num_inliers = 50
        options.mapper.init_min_tri_angle = 4
        options.mapper.abs_pose_min_num_inliers = FEWEST_POINTS_SEEN
        options.triangulation.ignore_two_view_tracks = False
    models = pycolmap.ReconstructionManager()
    if start is not None:
        options.multiple_models, options.ba_global_max_refinements = False, 1
        (folder := database.with_name("start")).mkdir(exist_ok=True)
        start.write(folder)
        models.read(folder)
    if budget is not None:
        options.init_num_trials = _INITIAL_PAIRS
    with pycolmap.Database.open(database) as opened:
        pipeline = pycolmap.IncrementalPipeline(options, opened, models)
    # A start counts as a first pair.
    _stop_after(budget and budget + (start is not None), pipeline)
    try:
        pipeline.run()
    except _Spent:
        log.info("the mapper is stopped after %d registrations", budget)
    made = [models.get(number) for number in range(models.size())]
    for model in made:
        model.update_point_3d_errors()
    return made


class _Spent(Exception):
    """Stops a pipeline from its callback. A cancellation token would discard its models."""


def _stop_after(budget: int | None, pipeline: pycolmap.IncrementalPipeline) -> None:
    """Even with no budget, the callbacks let Python's signals and threads run."""
    numbers, events = itertools.count(1), pycolmap.IncrementalPipelineCallback

    def registered() -> None:
        if next(numbers) == budget:
            raise _Spent

    for event in (events.INITIAL_IMAGE_PAIR_REG_CALLBACK, events.NEXT_IMAGE_REG_CALLBACK):
        pipeline.add_callback(event, registered)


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


_MAPPERS: dict[str, Callable[[Path, int, int | None], list[Model]]] = {
    "incremental": _incremental,
    "lenient incremental": partial(_incremental, lenient=True),
    "global": lambda database, threads, _: _global(database, threads),  # which is one pass
}


def _drop(model: Model, names: list[str]) -> None:
    for image in posed_images(model):
        if image.name in names:
            model.deregister_frame(image.frame_id)


def posed(model: Model) -> set[int]:
    return {photo_index(image.name) for image in posed_images(model)}


def matched(database: Path) -> set[int]:
    return {index for pair in overlapping_pairs(database) for index in pair}
