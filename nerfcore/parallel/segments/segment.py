"""A scene as one segment trains on it."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.config.run import Run
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.view import View
from nerfcore.parallel.segments.plan import Plan, Sights
from nerfcore.parallel.segments.sight import Sight


class SegmentCache(Cache):
    """Its own views, in which only the pixels that reach its cell are valid, and their points."""

    def __init__(self, scene: SceneFolder, folder: RunFolder, run: Run, number: int) -> None:
        super().__init__(scene)
        plan = Plan.read(folder.partition, self, run.partition_settings())
        if not 0 <= number < len(plan.cells):
            raise InputError(
                f"--segment {number}", "no such segment", f"Use 0 to {len(plan.cells) - 1}"
            )
        self.segment = {"number": number, "partition": plan.digest}
        self._ground, self._cell, self._sights = (
            plan.ground,
            plan.cells[number],
            Sights(self, plan.ground),
        )
        self._reach = cache(self._find_reach)
        self.training = plan.views[number]
        wanted = self.concerns(self.points)
        self.points, self.colors = self.points[wanted], self.colors[wanted]

    def concerns(self, points: Float64) -> NDArray[np.bool_]:
        wanted = self.surrounds(points)
        for view in self.training:
            rest, (sight, tiles) = np.flatnonzero(~wanted), self._reach(view)
            pixels, seen = sight.camera.project(points[rest])
            x, y = (pixels[seen] // sight.tile).astype(int).T
            wanted[rest[seen]] = tiles[y, x]
        return wanted

    def surrounds(self, points: Float64) -> NDArray[np.bool_]:
        return self._cell.holds(self._ground.places(points), self._cell.margin)

    def view_bytes(self, view: int) -> int:
        return super().view_bytes(view) + self.cameras[view].width * self.cameras[view].height

    def read(self, view: int, rows: range | None = None) -> View:
        whole, (sight, tiles) = super().read(view, rows), self._reach(view)
        valid = torch.from_numpy(sight.to_pixels(tiles, rows)).byte()
        valid = valid if whole.valid is None else valid * whole.valid
        return replace(whole, valid=valid, valid_count=round(whole.valid_count * tiles.mean()))

    def _find_reach(self, view: int) -> tuple[Sight, NDArray[np.bool_]]:
        sight = self._sights[view]
        return sight, sight.reaching(self._cell)
