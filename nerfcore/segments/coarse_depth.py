"""A photo's coarse depth map, from the scene's points and its ground."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.segments.cells import Cell, Ground

_BINS, _TILES_PER_BIN = 12, 4  # along a photo's longer side, for depth; and for the rays of each
_BEYOND = 1.1  # how far behind the surface a ray may really end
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

    @property
    def places(self) -> Float64:
        """Where on the ground each ray ends."""
        return self.eye + self.surface[..., None] * self.slopes

    @property
    def ends(self) -> bool:
        """Whether every ray meets something, and none goes off into the sky."""
        return bool(np.isfinite(self.furthest).all())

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
    camera: Camera, points: Float64, ground: Ground, usual_depth: float
) -> CoarseDepth:
    tile = -(-max(camera.width, camera.height) // (_BINS * _TILES_PER_BIN))
    y, x = np.indices((-(-camera.height // tile), -(-camera.width // tile)))
    across, down = (
        ((x + 0.5) * tile - camera.cx) / camera.fx,
        ((y + 0.5) * tile - camera.cy) / camera.fy,
    )
    directions = np.stack([across, down, np.ones_like(down)], axis=-1) @ camera.rotation

    binned = _median_depths(camera, points, tile * _TILES_PER_BIN)
    surface = binned[y // _TILES_PER_BIN, x // _TILES_PER_BIN]
    if ground.flat:
        height, fall = ground.heights(camera.center), -directions @ ground.axes[2]
        meets = np.isinf(surface) & (height > 0) & (height < _FURTHEST_GROUND * usual_depth * fall)
        surface[meets] = height / fall[meets]
    # With nothing to go by, as in the sky, a ray goes on for ever.
    furthest = _BEYOND * maximum_filter(surface, size=2 * _TILES_PER_BIN + 1)
    surface[np.isinf(surface)] = usual_depth
    slopes = directions @ ground.axes[:2].T
    return CoarseDepth(
        camera, tile, ground.places(camera.center), directions, slopes, surface, furthest
    )


def _median_depths(camera: Camera, points: Float64, size: int) -> Float64:
    """In bins of so many pixels a side. Infinite where there is no point."""
    depths = np.full((-(-camera.height // size), -(-camera.width // size)), np.inf)
    pixels, seen = camera.project(points)
    x, y = (pixels[seen] // size).astype(int).T
    bins, own = y * depths.shape[1] + x, (points[seen] - camera.center) @ camera.forward
    order = np.lexsort([own, bins])
    filled, firsts, counts = np.unique(bins[order], return_index=True, return_counts=True)
    depths.ravel()[filled] = own[order][firsts + counts // 2]
    return depths
