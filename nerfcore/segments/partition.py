"""The partition stage: cut a scene into cells, and check that each can be trained."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nerfcore.cache.reader import Cache
from nerfcore.config.auto import AUTO
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.config.memory import segment_memory
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.coverage import measure_coverage
from nerfcore.kernels.interface import Color
from nerfcore.segments.cells import Cell, cut_cells, find_ground
from nerfcore.segments.figure import plot_plan
from nerfcore.segments.plan import CoarseDepths, Plan, sampled_points
from nerfcore.store.results import PARTITION

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

log = logging.getLogger(__name__)

_FEWEST_VIEWS = 3
_COLOR_VIEWS = 32
_VIEWS_IN_FULL = 2000  # with more, only some rays of each weigh in the balance
_PLOTTED = 100_000  # points
_POINTS_WEIGHT = 0.25  # of the balance. Points show where detail is, and pixels where the work is
_LEAST_SHARE = 0.1  # of a view, for a step of splats on it to be worth taking


def partition(
    scene: SceneFolder, folder: RunFolder, run: "Method", count: int | None = None
) -> None:
    """`count` is the number that a study has planned with, for `segments: auto`."""
    if count and run.segments != AUTO:
        raise InputError("--cells", "goes with `segments: auto`", "Use --set segments=N instead")
    cache = Cache(scene)
    cameras = [cache.cameras[view] for view in cache.training]
    count = count or _count(cache, run)
    ground = find_ground(cameras, sampled_points(cache), cache.bounds.center)
    depths = CoarseDepths(cache, ground)
    points = ground.places(depths.points)
    cells, bounds = _cut(cache, depths, points, count, run.segment_overlap)
    plan = Plan(ground, cells, [], False, None, run.partition_settings(), cache.digest)

    # For each cell and each view that reaches it: the share of the rays that end in it.
    shares: list[dict[int, float]] = [{} for _ in cells]
    from_above = ground.flat and not cache.has_alpha
    for view in cache.training:
        depth = depths[view]
        from_above = from_above and depth.ends
        for number in plan.cells_under(depth):
            inside = cells[number].holds(depth.places, cells[number].margin)
            if inside.any() or (not run.is_point_based and depth.crossing(cells[number]).any()):
                shares[number][view] = np.count_nonzero(inside) / inside.size
    views = [_chosen(own) if run.is_point_based else list(own) for own in shares]
    # In a splat file a backdrop would be one huge splat, which spoils the depth.
    backdrop = _mean_color(cache) if from_above and not run.is_point_based else None
    plan = replace(plan, views=views, from_above=from_above, backdrop=backdrop)

    eyes = ground.places(np.array([camera.center for camera in cameras]))
    plot_plan(folder.partition_figure, plan, points[:: len(points) // _PLOTTED + 1], eyes, bounds)
    for number, own in enumerate(shares):
        log.info("segment %d: %d views", number, len(views[number]))
        if (seeing := sum(own[view] > 0 for view in views[number])) < _FEWEST_VIEWS:
            raise InputError(
                "`segments`",
                f"segment {number} of {count} is seen by {seeing} "
                f"training views and needs {_FEWEST_VIEWS} (see {folder.partition_figure})",
                "Use fewer segments, or a larger `segment_overlap`",
            )
    PARTITION.write(folder.partition, plan.record)


def _count(cache: Cache, run: "Method") -> int:
    if run.segments != AUTO:
        return run.segments
    cameras = [cache.cameras[view] for view in cache.training]
    coverage = measure_coverage(cameras, cache.points, cache.bounds, cache.has_alpha, cache.region)
    return run.segments_needed(coverage, segment_memory(run.segment_memory_mb))


def _cut(
    cache: Cache, depths: CoarseDepths, points: Float64, count: int, overlap: float
) -> tuple[list[Cell], Float64]:
    """The cells, and the corners of the ground that the scene fills. `points` are places on it."""
    samples, every = [], len(cache.training) // _VIEWS_IN_FULL + 1
    for view in cache.training:
        places = depths.of(view, rough=True).places.reshape(-1, 2)
        samples.append(places[view % every :: every].copy())
    seen = np.concatenate(samples)
    shares = ((seen, 1 - _POINTS_WEIGHT), (points, _POINTS_WEIGHT))
    weights = np.concatenate(
        [np.full(len(part), share / max(len(part), 1)) for part, share in shares]
    )
    places = np.concatenate([seen, points])
    bounds = np.quantile(places, [0.005, 0.995], axis=0)
    cells = cut_cells(places, weights, count)
    return [replace(cell, margin=overlap * _side(cell, bounds)) for cell in cells], bounds


def _chosen(shares: dict[int, float]) -> list[int]:
    """A small cell fills little of any view, so the bar is set by the best of them."""
    least = _LEAST_SHARE * max(shares.values(), default=0)
    return [view for view, share in shares.items() if share > least]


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
