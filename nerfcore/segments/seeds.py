"""Points for the ground on which pose estimation found none.

Left bare, it would be covered by a few huge splats, which fusion cannot share out.
"""

from collections.abc import Callable, Mapping

import numpy as np

from nerfcore.cache.format import Bytes
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.region import Chosen
from nerfcore.geometry.view import View
from nerfcore.segments.cells import Ground
from nerfcore.segments.coarse_depth import CoarseDepth

_SPACING = 1.5  # in the tiles of a typical depth


def ground_seeds(
    ground: Ground,
    points: Float64,
    depths: Mapping[int, CoarseDepth],
    tiles: Mapping[int, Chosen],
    read: Callable[[int], View],
) -> tuple[Float64, Bytes]:
    """One point, with its colour, for each empty square of ground that the chosen tiles see."""
    spacing = _SPACING * np.median(
        [np.median(s.surface) * s.tile / s.camera.fx for s in depths.values()]
    )

    def squares(places: Float64) -> np.ndarray:
        x, y = (places // spacing).astype(np.int64).T
        return np.asarray((x << 32) + y)

    taken = set(squares(ground.places(points)).tolist())
    seeds, colors = [np.empty((0, 3))], [np.empty((0, 3), np.uint8)]
    for view, depth in depths.items():
        y, x = np.nonzero(tiles[view] & np.isfinite(depth.furthest))
        found, firsts = np.unique(squares(depth.places[y, x]), return_index=True)
        if len(new := firsts[[square not in taken for square in found.tolist()]]):
            taken.update(found.tolist())
            y, x = y[new], x[new]
            seeds.append(depth.camera.center + depth.surface[y, x, None] * depth.directions[y, x])
            middle = depth.tile // 2 * (depth.tile + 1)
            pixels = read(view).sampled(depth.tile, middle).pixels.numpy()
            colors.append(pixels[y.clip(max=len(pixels) - 1), x.clip(max=pixels.shape[1] - 1), :3])
    return np.concatenate(seeds), np.concatenate(colors)
