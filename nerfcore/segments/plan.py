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
from nerfcore.kernels.interface import Color
from nerfcore.segments.cells import Cell, Cut, Ground, trimmed
from nerfcore.segments.coarse_depth import CoarseDepth, coarse_depth
from nerfcore.store.records import Record, digest
from nerfcore.store.results import PARTITION

_MOST_POINTS = 100_000  # that depth maps are made from


@dataclass(frozen=True, eq=False)
class Plan:
    ground: Ground
    cells: list[Cell]
    views: list[list[int]]
    backdrop: Color | None  # the usual colour of a site that is seen only from above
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
        }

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
        places = depth.places
        shared = [cell.holds(places, cell.margin) & ~cell.holds(places) for cell in self.cells]
        return depth.to_pixels(np.logical_or.reduce(shared))


class CoarseDepths:
    """The coarse depth map of each view of a scene."""

    def __init__(self, cache: Cache, ground: Ground) -> None:
        self._cache, self._ground = cache, ground
        self.points: Float64 = trimmed(cache.points[:: len(cache.points) // _MOST_POINTS + 1])

    def __getitem__(self, view: int) -> CoarseDepth:
        camera = self._cache.cameras[view]
        return coarse_depth(camera, self.points, self._ground, self._cache.bounds.depth)
