"""The starting cloud."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch.nn.functional import pad

from nerfcore.config.run import SplatRun
from nerfcore.geometry.bounds import Bounds, framed_radius
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels import layout
from nerfcore.schedule import Draw, generator
from nerfcore.splat.model import Splats

_FEWEST_POINTS = 16


def starting_cloud(
    run: SplatRun,
    points: Float64,
    colors: NDArray[np.uint8],
    cameras: Sequence[Camera],
    bounds: Bounds,
) -> tuple[Float64, NDArray[np.uint8]]:
    random = generator(run.seed, Draw.START)
    if len(points) < _FEWEST_POINTS:
        count = min(run.random_points, run.max_gaussians)
        reach = framed_radius(cameras, bounds)
        points = random.uniform(bounds.center - reach, bounds.center + reach, (count, 3))
        colors = np.full((count, 3), 128, np.uint8)
    elif len(points) > run.max_gaussians:
        kept = np.sort(random.choice(len(points), run.max_gaussians, replace=False))
        points, colors = points[kept], colors[kept]
    return points, colors


def starting_splats(
    run: SplatRun,
    points: Float64,
    colors: NDArray[np.uint8],
    bounds: Bounds,
    rows: slice = slice(None),
) -> Splats:
    """A splat for each of these rows of the cloud, sized by its neighbours in the whole."""
    spacing, points, colors = _spacing(points, rows, bounds), points[rows], colors[rows]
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
    parts, missing = (
        source.parts(),
        layout.coefficients(degree) - layout.coefficients(source.degree),
    )
    return Splats.from_parts(**parts | {"harmonics": pad(parts["harmonics"], (0, 0, 0, missing))})


def _spacing(points: Float64, rows: slice, bounds: Bounds) -> Float64:
    """The RMS distance to the three nearest neighbours."""
    distances = KDTree(points).query(points[rows], k=[2, 3, 4])[0]
    spacing = np.sqrt(np.square(distances).mean(axis=1))  # infinite without three neighbours
    return np.asarray(spacing.clip(5e-5 * bounds.depth, bounds.depth))
