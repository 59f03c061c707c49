"""A scene as one segment trains on it."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.point_index import PointIndex
from nerfcore.geometry.region import Chosen
from nerfcore.geometry.view import View
from nerfcore.segments.cells import within
from nerfcore.segments.coarse import Coarse, job_of
from nerfcore.segments.plan import CoarseDepths, Plan
from nerfcore.segments.seeds import ground_seeds
from nerfcore.segments.site import SiteRegion

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

_LEAST_MARGIN = 0.05  # across a border, in usual depths
_PARALLAX = 0.6  # the slope of a ray at the edge of a usual photo
_BEHIND = 3  # times a view's depth, as far as it may show points behind a surface
_MOST_REPEATS = 3  # in an epoch, of a view that the cell fills


class CellRegion(SiteRegion):
    def __init__(self, cache: Cache, plan: Plan, number: int, point_based: bool) -> None:
        super().__init__(cache, plan, point_based)
        self._ground, self._cell = plan.ground, plan.cells[number]
        self._plan, self._least_margin = plan, _LEAST_MARGIN * cache.bounds.depth
        self._margin = max(self._cell.margin, self._least_margin)
        depths = CoarseDepths(cache, plan.ground)
        self.depths = {view: depths[view] for view in plan.views[number]}
        # Seen from above, splats stay out of the air, so rays that only cross it can go.
        cell, ends_only = self._cell, point_based and plan.from_above
        self.tiles = {
            view: cell.holds(depth.places, cell.margin) if ends_only else depth.crossing(cell)
            for view, depth in self.depths.items()
        }

    def visible(self, points: Float64) -> Chosen:
        places = self._ground.places(points)
        wanted = self._cell.holds(places, self._cell.margin)
        footprints = np.array([depth.footprint(_BEHIND) for depth in self.depths.values()])
        under_views = within(places, footprints[:, 0].min(axis=0), footprints[:, 1].max(axis=0))
        others = np.flatnonzero(under_views & ~wanted)
        index = PointIndex(points[others])
        for view, depth in self.depths.items():
            rest = others[index.near_view(depth.camera)]
            rest = rest[~wanted[rest]]
            pixels, seen = depth.camera.project(points[rest])
            x, y = (pixels[seen] // depth.tile).astype(int).T
            wanted[rest[seen]] = self.tiles[view][y, x]
        return wanted

    def contains(self, points: Float64) -> Chosen:
        return self._cell.holds(self._ground.places(points), self._cell.margin)

    def contains_means(self, means: Tensor) -> Tensor:
        return torch.from_numpy(self.contains(means.cpu().numpy())).to(means.device)

    def is_shared(self, points: Float64, scales: Float64) -> Chosen:
        """The same for every cell, as it goes by the owner's borders."""
        radii = 2 * scales
        if self._plan.from_above:  # pixels go by where they end, so what floats shows far aside
            radii = radii + _PARALLAX * abs(self._ground.heights(points))
        large = np.flatnonzero(radii > self._least_margin)
        places, shared = self._ground.places(points[large]), np.zeros(len(points), bool)
        for cell in self._plan.cells:
            own = cell.holds(places)
            low, high = cell.box(max(cell.margin, self._least_margin))
            clearance = np.minimum(places[own] - low, high - places[own]).min(axis=1)
            shared[large[own]] = radii[large[own]] > clearance
        return shared

    def largest_scales(self, means: Tensor) -> Tensor | None:
        """Fusion goes by centres, so a splat must fade out soon after it crosses the border."""
        anywhere = super().largest_scales(means)
        if not self._cell.cuts:
            return anywhere
        ground, beyond = self._ground, []
        for axis, at, above in self._cell.cuts:
            x, y, z = ground.axes[axis].tolist()
            along = means[:, 0] * x + means[:, 1] * y + means[:, 2] * z
            past = along - float(ground.origin @ ground.axes[axis] + at)
            beyond.append(-past if above else past)
        largest = (torch.stack(beyond).amax(0).abs() + self._margin) / 2
        return largest if anywhere is None else largest.minimum(anywhere)

    def epoch(self) -> list[int]:
        """A view comes up more often, the more of it the cell fills."""
        shares = {
            view: self._cell.holds(depth.places).mean() for view, depth in self.depths.items()
        }
        best = max(*shares.values(), 1e-9)
        counts = {view: math.ceil(_MOST_REPEATS * share / best) for view, share in shares.items()}
        return [view for view, count in counts.items() for _ in range(max(count, 1))]


class SegmentCache(Cache):
    """Its own views, in which only the pixels that reach its cell are valid, and their points."""

    region: CellRegion

    def __init__(self, scene: SceneFolder, folder: RunFolder, run: "Method", number: int) -> None:
        super().__init__(scene)
        plan = Plan.read(folder.partition, self, run.partition_settings())
        if not 0 <= number < len(plan.cells):
            raise InputError(
                f"--segment {number}", "no such segment", f"Use 0 to {len(plan.cells) - 1}"
            )
        coarse = Coarse.read(folder, plan, run) if run.coarse_steps else None
        self.segment = job_of(number, plan, coarse)
        self.start = coarse.model if coarse else None
        self.coarse = coarse.record if coarse else None
        self.region = CellRegion(self, plan, number, run.is_point_based)
        self.training, self.epoch = plan.views[number], self.region.epoch()
        wanted = self.region.visible(self.points)
        self.points, self.colors = self.points[wanted], self.colors[wanted]
        if plan.ground.flat and run.is_point_based:
            known = self.points, self.region.depths, self.region.tiles
            points, colors = ground_seeds(plan.ground, *known, super().read)
            self.points = np.concatenate([self.points, points])
            self.colors = np.concatenate([self.colors, colors])

    def view_bytes(self, view: int) -> int:
        return super().view_bytes(view) + self.cameras[view].width * self.cameras[view].height

    def read(self, view: int, rows: range | None = None) -> View:
        """The count of valid pixels stays, so that each weighs as much as in the whole scene."""
        whole, region = super().read(view, rows), self.region
        valid = torch.from_numpy(region.depths[view].to_pixels(region.tiles[view], rows)).byte()
        return replace(whole, valid=valid if whole.valid is None else valid * whole.valid)
