"""A spatial index of points, so that a view reads only those near its frustum."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from nerfcore.geometry.camera import Camera, Float64

_BLOCK = 128  # points


class PointIndex:
    """Blocks of neighbouring points, each with a bounding sphere."""

    def __init__(self, points: Float64) -> None:
        self._order = np.asarray(KDTree(points, _BLOCK // 4, compact_nodes=False).indices)
        ordered, firsts = points[self._order], np.arange(0, len(points), _BLOCK)
        low, high = (limit.reduceat(ordered, firsts) for limit in (np.minimum, np.maximum))
        self._centers, self._radii = (low + high) / 2, np.linalg.norm(high - low, axis=1) / 2

    def near_view(self, camera: Camera) -> NDArray[np.int64]:
        """The indices of all points in view, and of some beside it."""
        inward = np.vstack([camera.side_normals, (0, 0, 1)])
        distances = inward @ camera.rotation @ self._centers.T
        distances += (inward @ camera.translation)[:, None]
        blocks = np.flatnonzero(distances.min(axis=0) >= -self._radii)
        places = (_BLOCK * blocks[:, None] + np.arange(_BLOCK)).ravel()
        return np.asarray(self._order[places[places < len(self._order)]])
