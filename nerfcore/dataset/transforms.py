"""Cameras as a transforms.json, in nerfstudio's dialect."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nerfcore.cache.reader import Cache
from nerfcore.geometry.camera import Camera
from nerfcore.store.records import Format, Record

CAMERAS = Format("cameras", 1, "dataset")


def write_transforms(path: Path, cache: Cache, files: Mapping[int, str]) -> None:
    """`files` gives the `file_path` of each view that is to be listed."""
    frames = [
        {"file_path": file, "photo": cache.names[view], **_frame(cache.cameras[view])}
        for view, file in files.items()
    ]
    record = {
        "cache_digest": cache.digest,
        "background": [float(cache.has_alpha)] * 3,
        "camera_model": "PINHOLE",
        "frames": frames,
    }
    CAMERAS.write(path, record)


def _frame(camera: Camera) -> Record:
    camera_to_world = np.eye(4)
    camera_to_world[:3, :3] = camera.rotation.T * (1, -1, -1)  # OpenGL's axes: y up, z back
    camera_to_world[:3, 3] = camera.center
    return {
        "w": camera.width,
        "h": camera.height,
        "fl_x": camera.fx,
        "fl_y": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
        "transform_matrix": camera_to_world.tolist(),
    } | ({} if camera.time is None else {"time": camera.time})
