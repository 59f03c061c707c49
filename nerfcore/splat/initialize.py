"""The starting cloud."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from nerfcore.config.run import SplatRun
from nerfcore.geometry.bounds import Bounds
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels import layout
from nerfcore.splat.model import Splats
from nerfcore.splat.schedule import Draw, generator

_FEWEST_POINTS = 16


def starting_splats(
    run: SplatRun,
    points: Float64,
    colors: NDArray[np.uint8],
    cameras: Sequence[Camera],
    bounds: Bounds,
) -> Splats:
    random = generator(run, Draw.START)
    if len(points) < _FEWEST_POINTS:
        count = min(run.random_points, run.max_gaussians)
        points = _random_points(count, cameras, bounds, random)
        colors = np.full((count, 3), 128, np.uint8)
    elif len(points) > run.max_gaussians:
        kept = np.sort(random.choice(len(points), run.max_gaussians, replace=False))
        points, colors = points[kept], colors[kept]

    opacity, shrink = (0.5, 0.1) if run.densify == "mcmc" else (0.1, 1.0)
    count = len(points)
    harmonics = torch.zeros(count, layout.coefficients(run.sh_degree), 3)
    harmonics[:, 0] = torch.from_numpy((colors / 255 - 0.5) / layout.SH_CONSTANT)
    return Splats.from_parts(
        means=torch.from_numpy(points),
        log_scales=torch.from_numpy(np.log(shrink * _spacing(points, bounds)))[:, None],
        rotations=torch.tensor([1.0, 0, 0, 0]),
        opacity_logits=torch.tensor(math.log(opacity / (1 - opacity))),
        harmonics=harmonics,
    )


def _spacing(points: Float64, bounds: Bounds) -> Float64:
    """The RMS distance to the three nearest neighbours."""
    distances = KDTree(points).query(points, k=[2, 3, 4])[0]
    spacing = np.sqrt(np.square(distances).mean(axis=1))  # infinite without three neighbours
    return np.asarray(spacing.clip(5e-5 * bounds.depth, bounds.depth))


def _random_points(
    count: int, cameras: Sequence[Camera], bounds: Bounds, random: np.random.Generator
) -> Float64:
    """Uniform in the cube that the cameras frame."""
    half_view = np.median([max(c.width / c.fx, c.height / c.fy) / 2 for c in cameras])
    reach = float(half_view) * bounds.depth
    return random.uniform(bounds.center - reach, bounds.center + reach, (count, 3))
