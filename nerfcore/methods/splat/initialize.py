"""The starting cloud."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch.nn.functional import pad

from nerfcore.geometry.bounds import FEWEST_POINTS, Bounds, framed_radius
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.seeds import Cloud, seeds_between, seeds_in_outline
from nerfcore.methods.splat.settings import SplatRun
from nerfcore.schedule import Draw, generator

log = logging.getLogger(__name__)


def starting_cloud(
    run: SplatRun,
    points: Float64,
    colors: NDArray[np.uint8],
    cameras: Sequence[Camera],
    bounds: Bounds,
    views: Sequence[View] = (),
) -> Cloud:
    """`views` are some of the training views, for `seed_points`."""
    random, radius = generator(run.seed, Draw.START), framed_radius(cameras, bounds)
    box = bounds.center - radius, bounds.center + radius
    # Half of the cap is left for densification, which knows better where splats are needed.
    if views and (wanted := min(run.seed_points, run.max_gaussians // 2 - len(points))) > 0:
        seeds, seeding = (points[:0], colors[:0]), generator(run.seed, Draw.SEEDS)
        if len(points) >= FEWEST_POINTS:
            seeds = seeds_between(points, views, wanted // len(views), seeding)
        elif views[0].pixels.shape[2] == 4 and cameras[0].time is None:
            seeds = seeds_in_outline(*box, views, wanted, seeding)
        points, colors = np.concatenate([points, seeds[0]]), np.concatenate([colors, seeds[1]])
    if len(points) < FEWEST_POINTS:
        count = min(run.random_points, run.max_gaussians)
        points, colors = random.uniform(*box, (count, 3)), np.full((count, 3), 128, np.uint8)
    elif len(points) > run.max_gaussians:
        warn_of_thinning(f"the scene's {len(points):,} points", run)
        kept = np.sort(random.choice(len(points), run.max_gaussians, replace=False))
        points, colors = points[kept], colors[kept]
    return points, colors


def warn_of_thinning(what: str, run: SplatRun) -> None:
    cap = f"{run.max_gaussians:,}"
    log.warning("%s are thinned to `max_gaussians`, %s: raise it to keep them all", what, cap)


def starting_splats(
    run: SplatRun,
    points: Float64,
    colors: NDArray[np.uint8],
    bounds: Bounds,
    indices: slice = slice(None),
) -> Splats:
    """A splat for each of these points, sized by its neighbours in the whole."""
    spacing, points, colors = (
        point_spacing(points, indices, bounds),
        points[indices],
        colors[indices],
    )
    opacity, shrink = (0.5, 0.1) if run.densify == "mcmc" else (0.1, 1.0)
    count = len(points)
    harmonics = torch.zeros(count, layout.coefficients(run.sh_degree), 3)
    harmonics[:, 0] = torch.from_numpy((colors / 255 - 0.5) / layout.SH_CONSTANT)
    return Splats.from_parts(
        means=torch.from_numpy(points),
        log_scales=torch.from_numpy(np.log(shrink * spacing))[:, None],
        rotations=torch.tensor([1.0, 0, 0, 0]),
        opacity_logits=torch.tensor(math.log(opacity / (1 - opacity))),
        harmonics=harmonics,
    )


def at_degree(source: Splats, degree: int) -> Splats:
    if source.degree == degree:
        return source
    parts, missing = (
        source.parts(),
        layout.coefficients(degree) - layout.coefficients(source.degree),
    )
    return Splats.from_parts(**parts | {"harmonics": pad(parts["harmonics"], (0, 0, 0, missing))})


def point_spacing(points: Float64, indices: slice, bounds: Bounds) -> Float64:
    """The RMS distance to the three nearest neighbours."""
    distances = KDTree(points).query(points[indices], k=[2, 3, 4])[0]
    spacing = np.sqrt(np.square(distances).mean(axis=1))  # infinite without three neighbours
    return np.asarray(spacing.clip(5e-5 * bounds.depth, bounds.depth))
