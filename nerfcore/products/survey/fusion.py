"""One surface from all views' depths: a truncated signed distance field, a tile at a time.

A voxel takes the mean over its views, so those that see through a floater outvote it. What too few
photos show is left out, and so are small islands.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.ndimage import maximum_filter
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.coverage import measure_coverage
from nerfcore.geometry.level import levelling
from nerfcore.geometry.similarity import transformed
from nerfcore.products.model import Model
from nerfcore.products.survey.depth_maps import DepthMaps, pixel_size
from nerfcore.store.buckets import Buckets, Tile, unique_rows
from nerfcore.store.spool import Spool

log = logging.getLogger(__name__)

Indices = NDArray[np.int64]

BLOCK, TILE_BLOCKS = 4, 24  # voxels a side of a block; and blocks of a tile
FINEST = 2  # pixels a voxel
_TRUNCATION = 4  # voxels
_AMPLE_OVERLAP = 4  # photos that usually show a place, from which three are asked for
_FEWEST_FACES = 1000  # of an island
_MOST_PIXELS = {True: 1 << 21, False: 1 << 18}  # of a depth map, by whether it is of splats
_LEAST_DISTANCE = 0.01  # which keeps each vertex off the voxels, and so on one edge
_FEATHER = 30  # pixels from a photo's edge, over which its colours fade in


@dataclass(frozen=True, eq=False)
class Patch:
    """A tile's part of the surface."""

    tile: Tile
    vertices: Float64  # (N, 3), in voxels
    faces: Indices  # (M, 3), anticlockwise from outside

    def with_faces(self, faces: Indices) -> "Patch":
        used, renumbered = np.unique(faces, return_inverse=True)
        return replace(self, vertices=self.vertices[used], faces=renumbered.reshape(-1, 3))


class Seams:
    """Finds the vertices that a patch shares with earlier ones. Patches come in tile order."""

    def __init__(self) -> None:
        self._labels: dict[tuple[int, ...], int] = {}
        self._slab: int | None = None

    def join(self, patch: Patch) -> tuple[Indices, Indices]:
        """The shared vertices, and the labels that they were given."""
        side = BLOCK * TILE_BLOCKS
        if patch.tile[0] != self._slab:
            self._slab, start = patch.tile[0], 2 * side * patch.tile[0]
            self._labels = {key: own for key, own in self._labels.items() if key[0] >= start}
        self._on_seam = np.flatnonzero((patch.vertices % side == 0).any(axis=1))
        edges = np.floor(patch.vertices[self._on_seam]) + np.ceil(patch.vertices[self._on_seam])
        self._keys = list(map(tuple, edges.astype(np.int64).tolist()))
        labels = np.array([self._labels.get(key, -1) for key in self._keys], np.int64)
        return self._on_seam[labels >= 0], labels[labels >= 0]

    def label(self, labels: Indices) -> None:
        """Give each vertex of the last patch one."""
        self._labels.update(zip(self._keys, labels[self._on_seam].tolist(), strict=True))


class Surface:
    def __init__(self, model: Model, pixels: float = FINEST, is_wide: bool = False) -> None:
        """A voxel is so many of the photos' pixels wide.

        What only two photos show is rough. It is kept if `is_wide`, or if there is little else.
        """
        cache = model.require_cache()
        if cache.has_times:
            raise InputError(model.path, "is of a scene that moves", "Name a still scene's model")
        cameras = [cache.cameras[view] for view in cache.training]
        shown = measure_coverage(cameras, cache.points, cache.bounds, False, cache.region)
        is_ample = shown.pixels >= _AMPLE_OVERLAP * shown.distinct_pixels
        self._fewest_views = 3 if is_ample and not is_wide else 2
        largest = max(camera.width * camera.height for camera in cache.cameras)
        least_stride = int(np.ceil((largest / _MOST_PIXELS[bool(model.splat_file)]) ** 0.5))
        stride = max(least_stride, int(pixels / FINEST))
        self._maps, self._path = DepthMaps(cache, model.renderer, stride), model.path
        self.voxel = max(pixels, FINEST * stride) * pixel_size(cache)
        self._to_model = np.eye(4)
        self._to_model[:3] = np.column_stack(
            [self.voxel * levelling(model.up).T, cache.bounds.center]
        )

    def in_model(self, vertices: Float64) -> Float64:
        return transformed(self._to_model, vertices)

    def patches(self) -> Iterator[Patch]:
        """In the order of their tiles."""
        seams, sizes, links = Seams(), list[Indices](), [np.empty((2, 0), np.int64)]

        def labelled() -> Iterator[tuple[Patch, Indices]]:
            """With each face's island, as far as one tile tells."""
            count = 0
            for patch in filter(None, (self._patch(*own) for own in self._blocks())):
                edges = patch.faces[:, [0, 1]].ravel(), patch.faces[:, [1, 2]].ravel()
                labels = _components(len(patch.vertices), np.array(edges))
                sizes.append(np.bincount(labels[patch.faces[:, 0]]))
                labels, count = labels + count, count + len(sizes[-1])
                shared, earlier = seams.join(patch)
                seams.label(labels)
                links.append(unique_rows(np.column_stack([labels[shared], earlier]))[0].T)
                yield patch, labels[patch.faces[:, 0]]

        spool = Spool(labelled())
        if not sizes:
            raise InputError(
                self._path,
                "has no surface on which two photos agree",
                "Train it for longer, with `geometry: true`, on photos that overlap",
            )
        islands = _components(sum(map(len, sizes)), np.hstack(links))
        totals = np.bincount(islands, np.concatenate(sizes))
        is_kept = (totals >= min(_FEWEST_FACES, totals.max() / 10))[islands]
        for patch, labels in spool:
            if is_kept[labels].any():
                yield patch.with_faces(patch.faces[is_kept[labels]])

    def colors(self, vertices: Float64) -> NDArray[np.uint8]:
        """The mean of the photos that show each. The nearer weigh more."""
        points, sums = np.ascontiguousarray(vertices.T, np.float32), np.zeros((len(vertices), 4))
        for view in self._views_near(vertices):
            seen, pixels, depths, inside = self._maps.look_up(view, points, self._to_model)
            # One that is hidden counts for next to nothing, so that no vertex stays black.
            is_shown = abs(pixels["depth"] - depths) < _TRUNCATION * self.voxel / 2
            weights = (is_shown + 1e-6) * inside.clip(max=_FEATHER) / depths.astype(float) ** 2
            sums[seen, :3] += weights[:, None] * pixels["color"][:, :3]
            sums[seen, 3] += weights
        return np.asarray(np.rint(sums[:, :3] / sums[:, 3:].clip(min=1e-300)), np.uint8)

    def is_seen(self, points: Float64) -> NDArray[np.bool_]:
        """Which points of the model lie in two photos, and are not hidden in all."""
        voxels = transformed(np.linalg.inv(self._to_model).astype(float), points)
        across = np.ascontiguousarray(voxels.T, np.float32)
        inside, shown = np.zeros((2, len(points)))
        for view in self._views_near(voxels):
            seen, pixels, depths, _ = self._maps.look_up(view, across, self._to_model)
            inside[seen] += 1
            shown[seen] += depths - pixels["depth"] < _TRUNCATION * self.voxel
        return np.asarray((inside >= 2) & (shown >= 1))

    def _views_near(self, voxels: Float64) -> list[int]:
        low, high = voxels.min(axis=0), voxels.max(axis=0)
        radius = self.voxel * float(np.linalg.norm(high - low) / 2 + BLOCK)
        return self._maps.views_near(self.in_model((low + high) / 2), radius)

    def _blocks(self) -> Buckets:
        """For each tile, the blocks in and beside it in which some view has its surface."""
        buckets, to_voxels = (
            Buckets("(3,)i4", TILE_BLOCKS, 2),
            np.linalg.inv(self._to_model).astype(float),
        )
        for points in self._maps.points(FINEST):
            blocks = unique_rows((transformed(to_voxels, points) // BLOCK).astype(np.int64))[0]
            buckets.add(blocks, blocks.astype(np.int32))
        return buckets

    def _patch(self, tile: Tile, blocks: NDArray[np.int32]) -> Patch | None:
        first, is_near = TILE_BLOCKS * np.array(tile), np.zeros((TILE_BLOCKS + 4,) * 3, bool)
        is_near[tuple((blocks - first + 2).T)] = True
        # With one more layer of blocks, whose first voxels close the tile's last cubes.
        active = np.argwhere(maximum_filter(is_near, 3)[2:-1, 2:-1, 2:-1])
        if not len(active):
            return None
        voxels = BLOCK * active[:, None] + np.indices((BLOCK,) * 3).reshape(3, -1).T
        distances, views = self._distances(voxels + BLOCK * first)
        is_known = (views > 0) & (voxels <= BLOCK * TILE_BLOCKS).all(axis=2)
        voxels, distances = voxels[is_known], distances[is_known]
        if not (len(voxels) and distances.min() < 0 < distances.max()):
            return None
        corner = voxels.min(axis=0)
        volume = np.ones(np.maximum(voxels.max(axis=0) - corner + 1, 2), np.float32)
        counts, places = np.zeros(volume.shape, np.uint8), tuple((voxels - corner).T)
        volume[places], counts[places] = distances, views[is_known].clip(max=self._fewest_views)
        # Not all corners need several views: of a wall, most see only what lies before it.
        is_whole = _of_cubes(np.minimum, counts) > 0
        is_whole &= _of_cubes(np.maximum, counts) == self._fewest_views
        vertices, faces, *_ = marching_cubes(volume, 0)
        cubes = (
            vertices[faces].mean(axis=1).astype(np.intp).clip(max=np.subtract(is_whole.shape, 1))
        )
        faces = faces[is_whole[tuple(cubes.T)]]
        whole = Patch(tile, vertices.astype(float) + (corner + BLOCK * first), faces)
        return whole.with_faces(faces) if len(faces) else None

    def _distances(self, voxels: Indices) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Of voxels (blocks, 64, 3): from -1 behind the surface to 1 before it; and their views."""
        points = np.ascontiguousarray(voxels.transpose(2, 0, 1), np.float32)
        sums, counts = np.zeros((2, points[0].size), np.float32)
        centers, numbers = voxels.mean(axis=1), np.arange(len(sums)).reshape(len(voxels), -1)
        in_model, band = self.in_model(centers), np.float32(_TRUNCATION * self.voxel)
        for view in self._views_near(centers):
            shown = self._maps.shows(view, in_model, BLOCK * self.voxel)
            own = points[:, shown].reshape(3, -1)
            seen, pixels, depths, _ = self._maps.look_up(view, own, self._to_model)
            distances = (pixels["depth"] - depths) / band
            is_open = distances > -1
            places = numbers[shown].ravel()[seen[is_open]]
            sums[places] += distances[is_open].clip(max=1)
            counts[places] += 1
        means = np.copysign((abs(sums) / counts.clip(min=1)).clip(min=_LEAST_DISTANCE), sums)
        return means.reshape(len(voxels), -1), counts.reshape(len(voxels), -1)


def _of_cubes(reduce: np.ufunc, values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Over the eight voxels of each."""
    values = reduce(values[1:], values[:-1])
    values = reduce(values[:, 1:], values[:, :-1])
    return np.asarray(reduce(values[:, :, 1:], values[:, :, :-1]))


def _components(count: int, edges: Indices) -> Indices:
    graph = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)
