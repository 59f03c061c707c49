"""A model's depth in each training view, beside the photo's colours, in scratch space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.methods.renderer import Renderer
from nerfcore.store.scratch import ScratchArrays
from nerfcore.train.process import return_freed_memory

PIXEL = np.dtype([("depth", "<f4"), ("color", "u1", 4)])  # a depth of 0 is none. RGB is padded

_FURTHEST = 4  # usual depths, beyond which a pixel is far coarser than the voxels
_LEAST_OPACITY = 0.5
_SAME_PLACE, _SAME_DIRECTION = 0.04, 0.15  # in usual depths; of a unit vector


class DepthMaps:
    def __init__(self, cache: Cache, renderer: Renderer, stride: int) -> None:
        """With one pixel of each square of `stride` a side."""
        views = _distinct_views(cache)
        self.cameras: list[Camera] = []
        self._pixels, self._far = ScratchArrays(len(views), PIXEL), _FURTHEST * cache.bounds.depth
        for number, view in enumerate(cache.read(own).sampled(stride) for own in views):
            depth, opacity = (own.cpu().numpy() for own in renderer.geometry(view.camera))
            photo = view.pixels.numpy()
            is_seen = (opacity > _LEAST_OPACITY) & (depth > view.camera.near) & (depth < self._far)
            is_seen &= True if view.valid is None else view.valid.numpy() > 0
            is_seen &= photo[..., 3] > 127 if photo.shape[2] == 4 else True
            pixels = np.zeros(depth.shape, PIXEL)
            pixels["depth"], pixels["color"][..., :3] = np.where(is_seen, depth, 0), photo[..., :3]
            self._pixels.append(number, pixels.ravel())
            self.cameras.append(view.camera)
            return_freed_memory()
        self._sides = np.array([_frustum(camera, self._far) for camera in self.cameras])

    def points(self, every: int) -> Iterator[Float64]:
        """Of each view's surface, for one pixel in so many a side."""
        for number, camera in enumerate(self.cameras):
            depth = self._pixels.read(number)["depth"].reshape(camera.height, camera.width)
            depth, rays = depth[::every, ::every], camera.pixel_rays()[::every, ::every]
            yield (rays * depth[..., None])[depth > 0] @ camera.rotation + camera.center

    def views_near(self, center: Float64, radius: float) -> list[int]:
        """Those that may show some of this ball."""
        is_near = (self._sides @ np.append(center, 1) >= -radius).all(axis=1)
        return list(np.flatnonzero(is_near).tolist())

    def shows(self, view: int, centers: Float64, radius: float) -> NDArray[np.bool_]:
        sides = self._sides[view]
        return np.asarray((centers @ sides[:, :3].T + sides[:, 3] >= -radius).all(axis=1))

    def look_up(
        self, view: int, points: NDArray[np.float32], to_world: Float64
    ) -> tuple[NDArray[np.intp], NDArray[Any], NDArray[np.float32], NDArray[np.float32]]:
        """Of points (3, N), those with a depth in the view: their indices and their pixels, their
        own depths, and how many pixels they are from the photo's edge.

        Each point's result depends on that point alone, so that tiles agree where they meet.
        """
        camera = self.cameras[view]
        pose = np.column_stack([camera.rotation, camera.translation]) @ to_world
        matrix = (np.linalg.inv(camera.unprojection) @ pose).astype(np.float32)
        x, y, z = (a * points[0] + b * points[1] + c * points[2] + d for a, b, c, d in matrix)
        with np.errstate(divide="ignore", invalid="ignore"):
            x, y = x / z, y / z
        inside = np.minimum(np.minimum(x, camera.width - x), np.minimum(y, camera.height - y))
        seen = np.flatnonzero((inside > 0) & (z > camera.near))
        places = y[seen].astype(np.intp) * camera.width + x[seen].astype(np.intp)
        first = int(places.min()) if len(places) else 0
        stored = self._pixels.read(view, first, int(places.max(initial=0)) + 1 - first)
        pixels = stored.view(np.uint64)[places - first].view(PIXEL)
        has_depth = pixels["depth"] > 0
        seen = seen[has_depth]
        return seen, pixels.view(np.uint64)[has_depth].view(PIXEL), z[seen], inside[seen]


def pixel_size(cache: Cache) -> float:
    """On the surface, usually, in the model's units."""
    focal = np.median([cache.cameras[view].fx for view in cache.training])
    return float(cache.bounds.depth / focal)


def _distinct_views(cache: Cache) -> list[int]:
    """A video's near copies would confirm each other, and take most of the time."""
    cameras = [cache.cameras[view] for view in cache.training]
    places = np.array([camera.center for camera in cameras]) / (_SAME_PLACE * cache.bounds.depth)
    directions = np.array([camera.forward for camera in cameras]) / _SAME_DIRECTION
    firsts = np.unique(np.hstack([places, directions]).round(), axis=0, return_index=True)[1]
    return [cache.training[number] for number in sorted(firsts)]


def _frustum(camera: Camera, far: float) -> Float64:
    """(6, 4): planes whose unit normals point inwards."""
    inward = np.vstack([camera.side_normals, (0, 0, 1), (0, 0, -1)])
    offsets = inward @ camera.translation + [0, 0, 0, 0, 0, 2 * far]
    return np.column_stack([inward @ camera.rotation, offsets])
