"""The dataset's COLMAP model."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.dataset.tracks import Tracks
from nerfcore.formats.colmap import point_cloud, pycolmap, write_model
from nerfcore.formats.point_cloud import write_point_cloud
from nerfcore.geometry.bounds import FEWEST_POINTS, framed_radius
from nerfcore.geometry.camera import Camera, Float64

log = logging.getLogger(__name__)

_RANDOM_POINTS = 100_000  # as 3DGS starts Blender's scenes


def write_sparse(
    folder: Path,
    cache: Cache,
    names: Mapping[int, str],
    tracks: Tracks,
    points: NDArray[np.intp],
    colors: NDArray[np.uint8],
) -> None:
    """Write the views that have `names`, and those of the cache's points that are listed."""
    model = pycolmap.Reconstruction()
    point_ids = np.zeros(len(cache.points), int)  # 0 for those that are left out
    if len(points) >= FEWEST_POINTS:
        point_ids[points] = _add_points(model, cache.points[points], colors)
    else:
        log.info("the scene has next to no points, so trainers get random ones to start from")
        _add_points(model, _random_points(cache), np.full((_RANDOM_POINTS, 3), 128, np.uint8))

    camera_ids: dict[tuple[float, ...], int] = {}
    for image_id, (view, name) in enumerate(names.items(), 1):
        camera, observed = cache.cameras[view], tracks.observations[view]
        ids = point_ids[observed.points]
        image = pycolmap.Image(
            name=name,
            keypoints=observed.keypoints[ids > 0],
            camera_id=_camera_id(model, camera, camera_ids),
            image_id=image_id,
        )
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(camera.rotation), camera.translation)
        model.add_image_with_trivial_frame(image, pose)
        for keypoint, point_id in enumerate(ids[ids > 0].tolist()):
            model.add_observation(point_id, pycolmap.TrackElement(image_id, keypoint))
    model.update_point_3d_errors()
    write_model(model, folder)
    # 3DGS writes this file if it is missing, and a second job could read it half written.
    write_point_cloud(folder / "points3D.ply", *point_cloud(model), normals=True)


def _add_points(
    model: pycolmap.Reconstruction, positions: Float64, colors: NDArray[np.uint8]
) -> list[int]:
    return [
        model.add_point3D(position, pycolmap.Track(), color)
        for position, color in zip(positions, colors, strict=True)
    ]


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
