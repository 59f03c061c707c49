"""A partition: the cells of a scene, and the views that train each."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.point_index import PointIndex
from nerfcore.kernels.interface import Color
from nerfcore.segments.cells import Cell, Cut, Ground, trimmed
from nerfcore.segments.coarse_depth import CoarseDepth, coarse_depth
from nerfcore.store.records import Record, digest
from nerfcore.store.results import PARTITION

_FEWEST_SAMPLED, _SAMPLED_A_VIEW = 100_000, 40  # points, where a scene has more
_MOST_POINTS_A_VIEW = 20_000


@dataclass(frozen=True, eq=False)
class Plan:
    ground: Ground
    cells: list[Cell]
    views: list[list[int]]
    from_above: bool  # whether the site is flat, and every ray ends on it
    backdrop: Color | None  # the usual colour of such a site, if segments train in front of it
    settings: Record  # of the run, as far as they decide this
    cache_digest: str

    @property
    def record(self) -> Record:
        ground = {name: np.asarray(value).tolist() for name, value in vars(self.ground).items()}
        cells = [
            {"cuts": cell.cuts, "margin": cell.margin, "views": views}
            for cell, views in zip(self.cells, self.views, strict=True)
        ]
        return {
            "settings": self.settings,
            "cache": self.cache_digest,
            "ground": ground,
            "backdrop": self.backdrop,
            "cells": cells,
        } | ({"from_above": True} if self.from_above and not self.backdrop else {})

    @cached_property
    def digest(self) -> str:
        return digest(self.record)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        ground, cells = record["ground"], record["cells"]
        return cls(
            Ground(np.array(ground["origin"]), np.array(ground["axes"]), ground["flat"]),
            [Cell(tuple(Cut(*cut) for cut in cell["cuts"]), cell["margin"]) for cell in cells],
            [cell["views"] for cell in cells],
            record.get("from_above", bool(record["backdrop"])),
            record["backdrop"] and tuple(record["backdrop"]),
            record["settings"],
            record["cache"],
        )

    @classmethod
    def read(cls, path: Path, cache: Cache, settings: Record | None = None) -> Self:
        plan = cls.from_record(PARTITION.read(path))
        if plan.cache_digest != cache.digest or settings not in (None, plan.settings):
            raise InputError(
                path,
                "was made for another cache or other settings",
                "Run `nerfcore partition` again",
            )
        return plan

    def near_borders(self, depth: CoarseDepth) -> NDArray[np.bool_]:
        """The pixels that show a place within the overlap of a cell that does not own it."""
        places, shared = depth.places, np.zeros(depth.surface.shape, bool)
        for cell in (self.cells[number] for number in self.cells_under(depth)):
            shared |= cell.holds(places, cell.margin) & ~cell.holds(places)
        return depth.to_pixels(shared)

    def cells_under(self, depth: CoarseDepth) -> list[int]:
        """Those that a view's rays may reach, or whose overlap they may."""
        (low, high), (first, last) = self._boxes, depth.footprint()
        return list(np.flatnonzero(((low <= last) & (high >= first)).all(axis=1)))

    @cached_property
    def _boxes(self) -> Float64:
        return np.stack([cell.box(cell.margin) for cell in self.cells], axis=1)


class CoarseDepths:
    """The coarse depth map of each view of a scene."""

    def __init__(self, cache: Cache, ground: Ground) -> None:
        self._cache, self._ground = cache, ground
        self.points = sampled_points(cache)
        self._index = PointIndex(self.points)

    def __getitem__(self, view: int) -> CoarseDepth:
        return self.of(view, rough=False)

    def of(self, view: int, rough: bool) -> CoarseDepth:
        camera = self._cache.cameras[view]
        near = self._index.near_view(camera)
        points = self.points.take(near[:: len(near) // _MOST_POINTS_A_VIEW + 1], axis=0)
        return coarse_depth(camera, points, self._ground, self._cache.bounds.depth, rough)


def sampled_points(cache: Cache) -> Float64:
    """Enough to find the ground and the views' depths from."""
    most = max(_FEWEST_SAMPLED, _SAMPLED_A_VIEW * len(cache.names))
    return trimmed(cache.points[:: len(cache.points) // most + 1])
