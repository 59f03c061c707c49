"""The dataset's COLMAP model."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.dataset.tracks import Tracks
from nerfcore.formats.colmap import pycolmap
from nerfcore.formats.colmap_streams import (
    ELEMENT,
    KEYPOINT,
    NO_POINT,
    POINT,
    Points,
    write_in_pieces,
)
from nerfcore.formats.point_cloud import write_point_cloud
from nerfcore.geometry.bounds import FEWEST_POINTS, framed_radius
from nerfcore.geometry.camera import Camera, Float64

log = logging.getLogger(__name__)

_RANDOM_POINTS = 100_000  # as 3DGS starts Blender's scenes
_SHARES = 64  # of the points, of which one has its tracks in memory
_OBSERVATION = np.dtype([("point", np.int64), ("element", ELEMENT), ("error", np.float64)])


def write_sparse(
    folder: Path,
    cache: Cache,
    names: Mapping[int, str],
    tracks: Tracks,
    points: NDArray[np.intp],
    colors: NDArray[np.uint8],
) -> None:
    """Write the views that have `names`, and those of the cache's points that are listed."""
    point_ids = np.full(len(cache.points), NO_POINT)
    if len(points) >= FEWEST_POINTS:
        positions, point_ids[points] = cache.points[points], np.arange(1, len(points) + 1)
    else:
        log.info("the scene has next to no points, so trainers get random ones to start from")
        positions, colors = _random_points(cache), np.full((_RANDOM_POINTS, 3), 128, np.uint8)
    views = dict(enumerate(names, 1))  # by their images' ids

    def keypoints(image_id: int) -> NDArray[np.void]:
        observed = tracks.observations(views[image_id])
        own = np.empty(len(observed.points), KEYPOINT)
        own["xy"], own["point"] = observed.keypoints, point_ids[observed.points]
        return own.compress(own["point"] != NO_POINT)

    def observations(image_id: int) -> NDArray[np.void]:
        own = keypoints(image_id)
        rows = np.empty(len(own), _OBSERVATION)
        rows["point"], rows["element"]["image"] = own["point"] - 1, image_id
        rows["element"]["keypoint"] = np.arange(len(own))
        camera = replace(cache.cameras[views[image_id]], near=1e-30)
        pixels = camera.project(positions[rows["point"]])[0]
        rows["error"] = np.linalg.norm(pixels - own["xy"], axis=1)
        return rows

    shares = _by_point(map(observations, views), len(positions), folder.parent)
    batches = (_points(own, positions[own], colors[own], rows) for own, rows in shares)
    write_in_pieces(folder, _poses(cache, names), keypoints, batches)
    # 3DGS writes this file if it is missing, and a second job could read it half written.
    write_point_cloud(folder / "points3D.ply", positions, colors, normals=True)


def _poses(cache: Cache, names: Mapping[int, str]) -> pycolmap.Reconstruction:
    model = pycolmap.Reconstruction()
    camera_ids: dict[tuple[float, ...], int] = {}
    for image_id, (view, name) in enumerate(names.items(), 1):
        camera = cache.cameras[view]
        camera_id = _camera_id(model, camera, camera_ids)
        image = pycolmap.Image(name=name, camera_id=camera_id, image_id=image_id)
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(camera.rotation), camera.translation)
        model.add_image_with_trivial_frame(image, pose)
    return model


def _by_point(
    by_view: Iterable[NDArray[np.void]], points: int, scratch: Path
) -> Iterator[tuple[slice, NDArray[np.void]]]:
    """Each share of the points, with its observations in their order. They are sorted on disk."""
    firsts = range(0, points, -(-points // _SHARES))
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in firsts]
        for rows in by_view:
            shares = rows["point"] // firsts.step
            for share in np.unique(shares):
                files[share].write(rows[shares == share].tobytes())
        for first, file in zip(firsts, files, strict=True):
            file.seek(0)
            rows = np.frombuffer(file.read(), _OBSERVATION)
            yield slice(first, first + firsts.step), rows[rows["point"].argsort(kind="stable")]


def _points(
    own: slice, positions: Float64, colors: NDArray[np.uint8], observations: NDArray[np.void]
) -> Points:
    records, owners = np.empty(len(positions), POINT), observations["point"] - own.start
    records["id"] = own.start + 1 + np.arange(len(records))
    records["xyz"], records["color"] = positions, colors
    records["length"] = np.bincount(owners, minlength=len(records))
    errors = np.bincount(owners, observations["error"], len(records))
    records["error"] = errors / records["length"].clip(min=1)
    return Points(records, observations["element"])


def _random_points(cache: Cache) -> Float64:
    """In the cube that the cameras frame. Most trainers cannot start from no points."""
    radius = framed_radius([cache.cameras[view] for view in cache.training], cache.bounds)
    offsets = np.random.default_rng(0).uniform(-radius, radius, (_RANDOM_POINTS, 3))
    return cache.bounds.center + offsets


def _camera_id(
    model: pycolmap.Reconstruction, camera: Camera, known: dict[tuple[float, ...], int]
) -> int:
    """The id of the model's camera with these intrinsics, which is added if it is new."""
    intrinsics = [camera.fx, camera.fy, camera.cx, camera.cy]
    key = camera.width, camera.height, *intrinsics
    if key not in known:
        known[key] = len(known) + 1
        model.add_camera_with_trivial_rig(
            pycolmap.Camera(
                camera_id=known[key],
                model="PINHOLE",
                width=camera.width,
                height=camera.height,
                params=intrinsics,
            )
        )
    return known[key]
