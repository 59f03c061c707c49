"""The partition stage: cut a scene into cells, and check that each can be trained."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.kernels.interface import Color
from nerfcore.segments.cells import Cell, cut_cells, find_ground, trimmed
from nerfcore.segments.figure import plot_plan
from nerfcore.segments.plan import CoarseDepths, Plan
from nerfcore.store.results import PARTITION

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

log = logging.getLogger(__name__)

_FEWEST_VIEWS = 3
_COLOR_VIEWS = 32
_POINTS_WEIGHT = 0.25  # of the balance. Points show where detail is, and pixels where the work is
_LEAST_SHARE = 0.1  # of a view, for a step of splats on it to be worth taking


def partition(scene: SceneFolder, folder: RunFolder, run: "Method") -> None:
    cache = Cache(scene)
    cameras = [cache.cameras[view] for view in cache.training]
    ground = find_ground(cameras, trimmed(cache.points), cache.bounds.center)
    depths = CoarseDepths(cache, ground)
    points = ground.places(depths.points)
    samples, from_above = [], ground.flat and not cache.has_alpha
    for view in cache.training:
        depth = depths[view]
        samples.append(depth.places[1::3, 1::3].reshape(-1, 2))
        from_above = from_above and depth.ends
    seen = np.concatenate(samples)
    shares = ((seen, 1 - _POINTS_WEIGHT), (points, _POINTS_WEIGHT))
    weights = np.concatenate(
        [np.full(len(part), share / max(len(part), 1)) for part, share in shares]
    )
    places = np.concatenate([seen, points])
    bounds = np.quantile(places, [0.005, 0.995], axis=0)
    cells = [
        replace(cell, margin=run.segment_overlap * _side(cell, bounds))
        for cell in cut_cells(places, weights, run.segments)
    ]

    covered = np.array([_coverage(depths, view, cells) for view in cache.training])
    views = []
    for number, (inside, crossing) in enumerate(covered.transpose(1, 2, 0)):
        # A small cell fills little of any view, so the bar is set by the best of them.
        chosen = inside > _LEAST_SHARE * inside.max() if run.is_point_based else crossing > 0
        views.append([view for view, wanted in zip(cache.training, chosen, strict=True) if wanted])
        own = int(cells[number].holds(points, cells[number].margin).sum())
        log.info("segment %d: %d views, %d points", number, len(views[-1]), own)

    backdrop = _mean_color(cache) if from_above else None
    plan = Plan(ground, cells, views, backdrop, run.partition_settings(), cache.digest)
    eyes = ground.places(np.array([camera.center for camera in cameras]))
    plot_plan(folder.partition_figure, plan, points, eyes, bounds)
    for number, inside in enumerate(covered[:, :, 0].T):
        if (count := int((inside > 0).sum())) < _FEWEST_VIEWS or len(views[number]) < _FEWEST_VIEWS:
            raise InputError(
                "`segments`",
                f"segment {number} of {run.segments} is seen by {min(count, len(views[number]))} "
                f"training views and needs {_FEWEST_VIEWS} (see {folder.partition_figure})",
                "Use fewer segments, or a larger `segment_overlap`",
            )
    PARTITION.write(folder.partition, plan.record)


def _mean_color(cache: Cache) -> Color:
    views = map(cache.read, cache.training[:: len(cache.training) // _COLOR_VIEWS + 1])
    means = [
        v.pixels[slice(None) if v.valid is None else v.valid > 0]
        .view(-1, 3)
        .float()
        .mean(0)
        .numpy()
        for v in views
    ]
    red, green, blue = (np.mean(means, axis=0) / 255).round(3).tolist()
    return red, green, blue


def _side(cell: Cell, bounds: Float64) -> float:
    """Of a square as large as the part of the cell that the scene fills."""
    low, high = cell.box().clip(*bounds)
    return float(np.sqrt((high - low).prod()))


def _coverage(depths: CoarseDepths, view: int, cells: list[Cell]) -> list[tuple[float, float]]:
    """For each cell, the shares of the view's rays that end in it and that reach it."""
    depth = depths[view]
    places = depth.places
    return [
        (float(cell.holds(places, cell.margin).mean()), float(depth.crossing(cell).mean()))
        for cell in cells
    ]
