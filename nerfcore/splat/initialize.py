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


def starting_splats(
    run: SplatRun,
    points: Float64,
    colors: NDArray[np.uint8],
    cameras: Sequence[Camera],
    bounds: Bounds,
) -> Splats:
    random = generator(run.seed, Draw.START)
    if len(points) < _FEWEST_POINTS:
        count = min(run.random_points, run.max_gaussians)
        reach = framed_radius(cameras, bounds)
        points = random.uniform(bounds.center - reach, bounds.center + reach, (count, 3))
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


def adopted_splats(run: SplatRun, source: Splats) -> Splats:
    """Another model's splats at this run's degree; over the cap, the most opaque of them."""
    order = source.opacity_logits.argsort(descending=True, stable=True)
    parts = {
        name: part[order[: run.max_gaussians].sort().values]
        for name, part in source.parts().items()
    }
    missing = layout.coefficients(run.sh_degree) - layout.coefficients(source.degree)
    return Splats.from_parts(**parts | {"harmonics": pad(parts["harmonics"], (0, 0, 0, missing))})


def _spacing(points: Float64, bounds: Bounds) -> Float64:
    """The RMS distance to the three nearest neighbours."""
    distances = KDTree(points).query(points, k=[2, 3, 4])[0]
    spacing = np.sqrt(np.square(distances).mean(axis=1))  # infinite without three neighbours
    return np.asarray(spacing.clip(5e-5 * bounds.depth, bounds.depth))
