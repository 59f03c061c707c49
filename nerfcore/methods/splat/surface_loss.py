"""The loss of `geometry`: every splat that shows in a pixel should lie on that pixel's surface.

That surface is the pixel's own median depth, kept within what the scene's points nearby allow.
"""

import numpy as np
import torch
from torch import Tensor

from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.depth_maps import NearestPoints
from nerfcore.geometry.level import up_direction
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.kernels.interface import AgreementRule, Bins, Kernels
from nerfcore.methods.splat.settings import SplatRun

_FROM = 0.15  # of the steps
_PERIOD = 4  # updates. The loss takes longer than the rest of a step
# Splats far behind a surface paint what moves with the camera, such as vignetting. Some of their
# light leaves the median where it is, and forbidding it costs a survey most of a decibel.
_RULE = AgreementRule(tolerance=0.01, far_credit=0.8, most_far=0.3)
_GRID, _MOST_POINTS = 32, 200_000  # of a view's prior; and of those that it is made from
_STEEPEST = 0.5  # change of log depth for each radian from the nearest point
_HOLE = 1.1  # times the greatest depth, past which a pixel is taken to see through its surface
_LOWEST_SKY = -0.5  # the sine of a ray's elevation


def is_due(run: SplatRun, steps: range) -> bool:
    has_begun = steps.start >= _FROM * run.steps
    return run.geometry and has_begun and steps.start // run.batch_size % _PERIOD == 0


def split(both: Tensor) -> tuple[Tensor, Tensor | None]:
    """The projected splats and their planes, if those are in further columns; or the gradients."""
    if both.shape[1] == layout.PROJECTED_COLUMNS:
        return both, None
    projected, planes = both.split_with_sizes([layout.PROJECTED_COLUMNS, 3], 1)
    return projected.contiguous(), planes.contiguous()


class SurfaceLoss:
    def __init__(self, cache: Cache, run: SplatRun, kernels: Kernels) -> None:
        self._kernels, self._weight = kernels, _PERIOD * run.geometry_weight
        self._cameras = dict(zip(cache.names, cache.cameras, strict=True))
        self._points = cache.points[:: len(cache.points) // _MOST_POINTS + 1]
        self._up = up_direction(np.array([camera.rotation for camera in cache.cameras]))
        self._priors: dict[str, Tensor] = {}

    def __call__(
        self,
        bins: Bins,
        planes: Tensor,
        view: View,
        rows: range,
        batch_size: int,
        d_projected: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """These rows' share of a batch's loss; `d_projected` plus its gradient, and the planes'.

        The bins and the view hold the rows with their halo.
        """
        inverse = self._kernels.median_planes(bins, planes)[0]
        least, most, likely = self._prior(view, bins.rows)
        depths = inverse.clamp_(min=0).reciprocal_()
        depths = torch.where(depths > _HOLE * most, likely, depths.clamp(least, most))
        is_scored = depths.isfinite()
        if view.valid is not None:
            is_scored &= view.valid > 0
        if view.pixels.shape[2] == 4:
            is_scored &= view.pixels[..., 3] == 255
        is_scored[: rows.start - bins.rows.start] = False
        is_scored[rows.stop - bins.rows.start :] = False
        depths = torch.where(is_scored, depths, 0)
        image, d_own, d_planes = self._kernels.agreement(bins, planes, depths, _RULE)
        weight = self._weight / (max(view.valid_count, 1) * batch_size)
        d_both = torch.cat([d_projected.add_(d_own, alpha=-weight), d_planes.mul_(-weight)], 1)
        return weight * (is_scored.sum() - image.sum()), d_both

    def _prior(self, view: View, rows: range) -> Tensor:
        """(3, rows, width): the least, the greatest and the likely depth, by the scene's points."""
        device, camera = self._kernels.device, view.camera
        if view.name not in self._priors:
            grid = torch.from_numpy(self._prior_grid(self._cameras[view.name]))
            self._priors[view.name] = grid.to(device, torch.float32)
        down = torch.arange(rows.start, rows.stop, device=device) * _GRID // camera.height
        across = torch.arange(camera.width, device=device) * _GRID // camera.width
        return self._priors[view.name].index_select(2, across).index_select(1, down)

    def _prior_grid(self, camera: Camera) -> Float64:
        if not (nearest := NearestPoints.of(self._points, camera, _GRID)):
            return np.tile(np.array([0, np.inf, 0])[:, None, None], (1, _GRID, _GRID))
        rises = nearest.rays @ camera.rotation @ self._up / np.linalg.norm(nearest.rays, axis=2)
        bounds = nearest.log_range(camera, _STEEPEST, may_be_sky=rises > _LOWEST_SKY)
        return np.asarray(np.exp([*bounds, np.median(nearest.log_depths, axis=2)]))
