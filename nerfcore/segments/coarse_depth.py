"""A photo's coarse depth map, from the scene's points and its ground."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.segments.cells import Cell, Ground

_BINS, _TILES_PER_BIN = 12, 4  # along a photo's longer side, for depth; and for the rays of each
_BEYOND = 1.1  # how far behind the surface a ray may really end
_ENDLESS = 1e30
_FURTHEST_GROUND = 10  # times the scene's usual depth


@dataclass(frozen=True, eq=False)
class CoarseDepth:
    """A ray for each square tile of a photo. Distances are depths along the optical axis."""

    camera: Camera
    tile: int  # pixels a side
    eye: Float64  # (2,) on the ground
    directions: Float64  # (down, across, 3) in the scene
    slopes: Float64  # (down, across, 2) over the ground
    surface: Float64  # (down, across)
    furthest: Float64

    @cached_property
    def places(self) -> Float64:
        """Where on the ground each ray ends."""
        return self.eye + self.surface[..., None] * self.slopes

    @property
    def ends(self) -> bool:
        """Whether every ray meets something, and none goes off into the sky."""
        return bool(np.isfinite(self.furthest).all())

    def footprint(self, beyond: float = 1) -> Float64:
        """(2, 2): the corners of the ground under all rays, if they were so many times as long."""
        ends = (beyond * np.minimum(self.furthest, _ENDLESS)[..., None] * self.slopes).reshape(
            -1, 2
        )
        along = np.ascontiguousarray(ends.T)
        return np.array([self.eye + end(along, axis=1, initial=0) for end in (np.min, np.max)])

    def crossing(self, cell: Cell) -> NDArray[np.bool_]:
        """The rays that pass through the cell or its overlap before they end."""
        enter, leave = cell.crossing(self.eye, self.slopes, cell.margin)
        return np.less(enter, np.minimum(leave, self.furthest))

    def to_pixels(self, tiles: NDArray[np.bool_], rows: range | None = None) -> NDArray[np.bool_]:
        y = np.asarray(range(self.camera.height) if rows is None else rows, int)
        return np.asarray(
            tiles[y // self.tile][:, np.arange(self.camera.width) // self.tile], order="C"
        )


def coarse_depth(
    camera: Camera, points: Float64, ground: Ground, usual_depth: float, rough: bool = False
) -> CoarseDepth:
    """If `rough`, it has one ray for each bin of depth."""
    size = _TILES_PER_BIN * -(-max(camera.width, camera.height) // (_BINS * _TILES_PER_BIN))
    tiles_per_bin = 1 if rough else _TILES_PER_BIN
    tile = size // tiles_per_bin
    y, x = np.indices((-(-camera.height // tile), -(-camera.width // tile)))
    across, down = (
        ((x + 0.5) * tile - camera.cx) / camera.fx,
        ((y + 0.5) * tile - camera.cy) / camera.fy,
    )
    directions = np.stack([across, down, np.ones_like(down)], axis=-1) @ camera.rotation

    binned = _median_depths(camera, points, size)
    surface = binned[y // tiles_per_bin, x // tiles_per_bin]
    if ground.flat:
        height, fall = ground.heights(camera.center), -directions @ ground.axes[2]
        meets = np.isinf(surface) & (height > 0) & (height < _FURTHEST_GROUND * usual_depth * fall)
        surface[meets] = height / fall[meets]
    # With nothing to go by, as in the sky, a ray goes on for ever.
    furthest = _BEYOND * maximum_filter(surface, size=2 * tiles_per_bin + 1)
    surface[np.isinf(surface)] = usual_depth
    slopes = directions @ ground.axes[:2].T
    return CoarseDepth(
        camera, tile, ground.places(camera.center), directions, slopes, surface, furthest
    )


def _median_depths(camera: Camera, points: Float64, size: int) -> Float64:
    """In bins of so many pixels a side. Infinite where there is no point."""
    depths = np.full((-(-camera.height // size), -(-camera.width // size)), np.inf)
    x, y, z = camera.rotation @ points.T + camera.translation[:, None]
    x, y = camera.fx * x + camera.cx * z, camera.fy * y + camera.cy * z
    seen = (z > camera.near) & (x >= 0) & (x < camera.width * z)
    seen = np.flatnonzero(seen & (y >= 0) & (y < camera.height * z))
    seen = seen[z[seen].argsort()]
    column, row = (
        (along[seen] / (size * z[seen])).astype(np.uint8).clip(max=count - 1)
        for along, count in zip((x, y), depths.shape[::-1], strict=True)
    )
    bins = row * depths.shape[1] + column  # as bytes, which sort in linear time
    counts = np.bincount(bins)
    filled = np.flatnonzero(counts)
    middles = (counts.cumsum() - (counts + 1) // 2)[filled]
    depths.ravel()[filled] = z[seen[bins.argsort(kind="stable")[middles]]]
    return depths
