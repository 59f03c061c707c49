"""The error of rendered depth, against the sparse points that the held-out photos show."""

from collections.abc import Iterator, Sequence

import numpy as np

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import SceneFolder
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.depth_maps import Projected
from nerfcore.methods.renderer import Renderer
from nerfcore.store.records import Record
from nerfcore.train.process import return_freed_memory

_MOST_PIXELS = 1 << 19  # of a view that are rendered
_POINTS_A_SQUARE = 10  # in which the nearer ones are taken to hide the others


def depth_record(scene: SceneFolder, cache: Cache, renderer: Renderer) -> Record | None:
    """None if the scene has no points, or the method no depth."""
    if not (renderer.has_depth and len(cache.points) and cache.held_out):
        return None
    observed = _observed_points(scene, [cache.names[view] for view in cache.held_out])
    has_tracks, errors = any(map(len, observed)), []
    for view, points in zip(cache.held_out, observed, strict=True):
        camera = cache.cameras[view]
        points = points if has_tracks else _unhidden_points(cache.points, camera)
        errors.append(_errors(renderer, camera, points))
        return_freed_memory()
    if not len(pooled := np.concatenate(errors)):
        return None
    return {
        "median_error": float(np.median(pooled)),
        "points": len(pooled),
        "chosen_by": "tracks" if has_tracks else "visibility",
    }


def _errors(renderer: Renderer, camera: Camera, points: Float64) -> Float64:
    """As shares of the points' depths."""
    stride = int(np.ceil((camera.width * camera.height / _MOST_PIXELS) ** 0.5))
    camera = camera.sampled(stride, 0)
    seen = Projected.of(points, camera)
    if not len(seen.depths):
        return seen.depths
    x, y = seen.pixels.astype(int).T
    return np.asarray(abs(renderer.geometry(camera)[0].cpu().numpy()[y, x] / seen.depths - 1))


def _observed_points(scene: SceneFolder, names: Sequence[str]) -> list[Float64]:
    """For each photo, the points in whose tracks it is."""
    found: dict[str, list[Float64]] = {name: [np.empty((0, 3))] for name in names}
    for name, points in _observations(scene, names) if scene.sparse.is_dir() else ():
        found[name].append(points)
    return [np.concatenate(parts) for parts in found.values()]


def _observations(scene: SceneFolder, names: Sequence[str]) -> Iterator[tuple[str, Float64]]:
    # Here, since the check of a GPU scores a bare cache, where pycolmap may be missing.
    from nerfcore.formats.colmap import posed_images
    from nerfcore.formats.colmap_streams import ModelFiles

    files, wanted = ModelFiles(scene.sparse), set(names)
    by_id = {i.image_id: i.name for i in posed_images(files.poses()) if i.name in wanted}
    for batch in files.points():
        positions = batch.records["xyz"].repeat(batch.records["length"], axis=0)
        for image_id in by_id.keys() & np.unique(batch.tracks["image"]).tolist():
            yield by_id[image_id], positions[batch.tracks["image"] == image_id]


def _unhidden_points(points: Float64, camera: Camera) -> Float64:
    seen = Projected.of(points, camera)
    square = (_POINTS_A_SQUARE * camera.width * camera.height / max(len(seen.depths), 1)) ** 0.5
    return np.asarray(points[seen.indices[seen.unhidden(camera, square)]])
