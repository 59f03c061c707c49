"""The `orthophoto` and `elevation` products: the splats from straight above, a tile at a time.

A coarse fused surface says where the photos cover the ground, and above what a splat is a floater.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from nerfcore.errors import InputError
from nerfcore.formats.geotiff import (
    NO_HEIGHT,
    TILE,
    Grid,
    RasterTile,
    read_overview,
    write_geotiff,
)
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.orthographic import OrthographicCamera
from nerfcore.products.model import Model
from nerfcore.products.survey import preview as previews
from nerfcore.products.survey.depth_maps import pixel_size
from nerfcore.products.survey.fusion import Surface
from nerfcore.products.survey.map_frame import MapFrame
from nerfcore.store.buckets import Buckets
from nerfcore.store.records import Record
from nerfcore.train.process import return_freed_memory

_VOXEL = 4  # pixels, of the coarse surface
_MARGIN = 128  # pixels beyond a tile, within which its splats usually have their means
_HOLE = 5  # cells a side, of the largest gap in the coverage that is closed
_CLEARANCE = 4  # voxels beyond the surfaces nearby, past which nothing is taken to be
_LEAST_OPACITY = 0.02  # low, as splats are trained on black, and a shadow may be all but clear
_FINEST, _COARSEST = 0.5, 10  # times the photos' own resolution


class _Tiles:
    def __init__(self, model: Model, frame: MapFrame, resolution: float | None) -> None:
        if not model.splat_file:
            raise InputError(model.path, "is no splat file", "Ask for `mesh`, or train splats")
        self._model, self._frame = model, frame
        own = pixel_size(model.require_cache()) * frame.metres
        self.resolution = resolution or float(f"{own:.2g}")
        if not _FINEST <= self.resolution / own <= _COARSEST:
            raise InputError(
                model.path,
                f"`raster_resolution` is {resolution} m, and a photo's pixel {own:.2g} m",
                f"Use {1.05 * _FINEST * own:.2g} to {0.95 * _COARSEST * own:.2g}, or remove it",
            )
        self._surface = surface = Surface(
            model, _VOXEL * max(1, self.resolution / own), is_wide=True
        )
        self._pixel = self.resolution / frame.unit_metres
        self._middle = model.focus[0]
        stretch = np.linalg.norm(frame.linearised(self._middle)[0, :3])
        # Each cell then has a vertex, and the cells of all tiles line up.
        self._cell = int(2 ** np.ceil(np.log2(1.5 * surface.voxel * stretch / self._pixel)))

        self._buckets = Buckets("(3,)f8", TILE, _MARGIN)
        low, high = np.full(2, np.inf), np.full(2, -np.inf)
        for patch in surface.patches():
            points = frame.to_map(surface.in_model(patch.vertices)) / (self._pixel, -self._pixel, 1)
            self._buckets.add(points[:, :2], points)
            low, high = (
                np.minimum(low, points[:, :2].min(0)),
                np.maximum(high, points[:, :2].max(0)),
            )
        self._low, self._high = np.floor(low).astype(int), np.floor(high).astype(int) + 1
        (west, north), size = self._low * (self._pixel, -self._pixel), self._high - self._low
        self.grid = Grid(frame.crs.to_wkt(), west, north, self._pixel, *size.tolist())

    def __iter__(self) -> Iterator[tuple[int, int, NDArray[np.uint8], NDArray[np.float32]]]:
        """The column and the row of each, its RGBA and its heights."""
        for tile, points in self._buckets:
            corner = TILE * np.array(tile)
            start, stop = np.maximum(corner, self._low), np.minimum(corner + TILE, self._high)
            if (start < stop).all():
                (left, top), (right, bottom) = start - corner, stop - corner
                (rgba, heights), own = self._render(corner, points), np.s_[top:bottom, left:right]
                column, row = (start - self._low).tolist()
                yield column, row, rgba[own], heights[own]
                return_freed_memory()

    def _render(
        self, corner: NDArray[np.int64], points: Float64
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        base = float(np.median(points[:, 2]))  # heights are from there, for float32
        camera = self._camera(corner, base)
        cells = ((points[:, :2] - corner + _MARGIN) // self._cell).astype(int)
        clearance = _CLEARANCE * self._surface.voxel * float(np.linalg.norm(camera.matrix[2, :3]))
        side = -(-(TILE + 2 * _MARGIN) // self._cell)
        is_covered, lowest, highest = _height_ranges(cells, points[:, 2] - base, side)
        lowest, highest = lowest - clearance, highest + clearance

        def is_kept(pixels: Tensor, heights: Tensor) -> Tensor:
            x, y = ((pixels + _MARGIN) // self._cell).clamp(0, side - 1).long().T
            return heights <= torch.from_numpy(highest).to(heights)[y, x]

        render = self._model.renderer.from_above(camera, is_kept)
        colors, heights, opacity = (image.cpu().numpy() for image in render)
        at = (np.indices((TILE, TILE), np.float32) + _MARGIN + 0.5) / self._cell - 0.5
        is_covered, lowest, highest = (
            ndimage.map_coordinates(own.astype(np.float32), at, order=1)
            for own in (is_covered, lowest, highest)
        )
        is_seen = (is_covered > 0.5) & (opacity > _LEAST_OPACITY)
        heights = heights.clip(lowest, highest)
        y, x = np.indices((TILE, TILE))[:, ::2, ::2].reshape(2, -1)
        places = np.column_stack([x + 0.5, y + 0.5, heights[y, x]]) - camera.matrix[:, 3]
        in_photos = self._surface.is_seen(places @ np.linalg.inv(camera.matrix[:, :3]).T)
        is_seen &= _closed(in_photos.reshape(TILE // 2, -1)).repeat(2, axis=0).repeat(2, axis=1)
        rgba = np.dstack([colors.clip(0, 1), np.ones_like(opacity)]) * is_seen[..., None]
        heights = np.where(is_seen, heights + base, NO_HEIGHT)
        return np.rint(255 * rgba).astype(np.uint8), heights.astype(np.float32)

    def _camera(self, corner: NDArray[np.int64], base: float) -> OrthographicCamera:
        scale, point = np.array([self._pixel, -self._pixel, 1]), self._middle
        middle = np.append(corner + TILE / 2, base) * scale
        for _ in range(3):
            matrix = self._frame.linearised(point)
            point = np.linalg.solve(matrix[:, :3], middle - matrix[:, 3])
        matrix /= scale[:, None]
        matrix[:, 3] -= np.append(corner, base)
        return OrthographicCamera(TILE, TILE, matrix)


def _closed(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(ndimage.minimum_filter(ndimage.maximum_filter(mask, _HOLE), _HOLE))


def _height_ranges(
    cells: NDArray[np.int64], heights: Float64, side: int
) -> tuple[NDArray[np.bool_], Float64, Float64]:
    """For each cell: whether the surface covers it, and its least and greatest height nearby."""
    lowest, highest = np.full((side, side), np.inf), np.full((side, side), -np.inf)
    places = tuple(cells.clip(0, side - 1).T[::-1])
    np.minimum.at(lowest, places, heights)
    np.maximum.at(highest, places, heights)
    is_empty = np.isinf(lowest)
    nearest = tuple(ndimage.distance_transform_edt(is_empty, return_indices=True)[1])
    return (
        _closed(~is_empty),
        ndimage.minimum_filter(lowest[nearest], 3),
        ndimage.maximum_filter(highest[nearest], 3),
    )


def make_raster(
    name: str,
    model: Model,
    frame: MapFrame,
    resolution: float | None,
    out: Path,
    preview: Path | None,
) -> Record:
    tiles, is_elevation = _Tiles(model, frame, resolution), name == "elevation"
    own: Iterator[RasterTile] = (
        (column, row, heights if is_elevation else rgba) for column, row, rgba, heights in tiles
    )
    tags = {"TIFFTAG_SOFTWARE": "nerfcore"} | (
        {"VERTICAL_DATUM": frame.datum} if is_elevation else {}
    )
    write_geotiff(out, tiles.grid, own, tags, frame.height_unit if is_elevation else None)
    if preview:
        bands, pixel = read_overview(out, previews.SIDE)
        if is_elevation:
            heights = np.where(bands[0] == NO_HEIGHT, np.nan, bands[0])
            previews.save_heights(heights, pixel, frame.height_unit, preview)
        else:
            previews.save_colors(bands.transpose(1, 2, 0), preview)
    grid = tiles.grid
    return {"summary": f"{grid.width:,} x {grid.height:,} pixels of {tiles.resolution:g} m"}
