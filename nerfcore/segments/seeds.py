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
from nerfcore.segments.sight import Sight

_SPACING = 1.5  # in the tiles of a typical sight


def ground_seeds(
    ground: Ground,
    points: Float64,
    sights: Mapping[int, Sight],
    tiles: Mapping[int, Chosen],
    read: Callable[[int], View],
) -> tuple[Float64, Bytes]:
    """One point, with its colour, for each empty square of ground that the chosen tiles see."""
    spacing = _SPACING * np.median(
        [np.median(s.surface) * s.tile / s.camera.fx for s in sights.values()]
    )

    def squares(places: Float64) -> np.ndarray:
        x, y = (places // spacing).astype(np.int64).T
        return np.asarray((x << 32) + y)

    taken = np.unique(squares(ground.places(points)))
    seeds, colors = [np.empty((0, 3))], [np.empty((0, 3), np.uint8)]
    for view, sight in sights.items():
        y, x = np.nonzero(tiles[view] & np.isfinite(sight.furthest))
        found, firsts = np.unique(squares(sight.places[y, x]), return_index=True)
        if len(new := firsts[~np.isin(found, taken)]):
            taken, y, x = np.union1d(taken, found), y[new], x[new]
            seeds.append(sight.camera.center + sight.surface[y, x, None] * sight.directions[y, x])
            middle = sight.tile // 2 * (sight.tile + 1)
            pixels = read(view).sampled(sight.tile, middle).pixels.numpy()
            colors.append(pixels[y.clip(max=len(pixels) - 1), x.clip(max=pixels.shape[1] - 1), :3])
    return np.concatenate(seeds), np.concatenate(colors)
