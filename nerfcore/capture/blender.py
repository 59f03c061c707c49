"""Reading the transforms_*.json of the NeRF and D-NeRF synthetic sets."""

import math
import posixpath
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nerfcore.capture.colmap import pycolmap
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.photos import Photo
from nerfcore.capture.posed import PosedScene
from nerfcore.errors import InputError

_Row = tuple[float, float, float, float]

# Blender's cameras look down -z with y up.
_TO_COLMAP_AXES = np.diag([1.0, -1.0, -1.0])
# Other tools add these to the format. Ignoring them would misplace every pixel.
_UNREAD_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2", "is_fisheye")


class _Intrinsics(BaseModel):
    """For the whole file, or for one frame."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")

    camera_angle_x: float | None = Field(None, gt=0, lt=math.pi)
    fl_x: float | None = Field(None, gt=0)
    fl_y: float | None = Field(None, gt=0)
    cx: float | None = None
    cy: float | None = None
    w: float | None = Field(None, gt=0)
    h: float | None = Field(None, gt=0)


class _Frame(_Intrinsics):
    file_path: str
    time: float | None = None
    transform_matrix: list[_Row] = Field(min_length=3, max_length=4)  # camera to world


class _Transforms(_Intrinsics):
    frames: list[_Frame]


def read_blender(capture: Path, inventory: Inventory) -> PosedScene:
    """Trains on `train`, and holds out `test`, or `val` if there is no `test`."""
    photos = {photo.name: photo for photo in inventory.photos}
    training_file, *scoring_files = inventory.pose_files
    model, cameras = pycolmap.Reconstruction(), dict[tuple[float, ...], int]()
    listed: dict[str, str] = {}  # a photo's file of poses
    missing, times = {}, {}
    for file in [training_file, *scoring_files[-1:]]:
        transforms = _parse(capture / file)
        for frame in transforms.frames:
            name = _photo_name(frame.file_path, photos.keys() | inventory.skipped.keys())
            if name not in photos:
                missing[name] = f"in {file}, but missing"
                continue
            if name in listed:
                raise InputError(
                    capture / file,
                    f"lists {name}, as {listed[name]} already does",
                    "List each photo once: a view that is trained on cannot be held out",
                )
            listed[name] = file
            if frame.time is not None:
                times[name] = frame.time
            intrinsics = _pinhole(capture / file, transforms, frame, photos[name])
            if intrinsics not in cameras:
                cameras[intrinsics] = _add_camera(model, intrinsics)
            image = pycolmap.Image(name=name, camera_id=cameras[intrinsics], image_id=len(listed))
            model.add_image_with_trivial_frame(image, _pose(capture / file, frame))

    for file in [training_file, *scoring_files[-1:]]:
        if file not in listed.values():
            raise InputError(capture / file, "lists no photo that exists", "Check its `file_path`s")
    held_out = sorted(name for name, file in listed.items() if file != training_file)
    if times and (timeless := next((name for name in listed if name not in times), None)):
        raise InputError(
            capture / listed[timeless], f"gives {timeless} no `time`", "Give all frames one"
        )
    details = {"times": _from_0_to_1(times)} if times else {}
    return PosedScene(model, "blender", missing, [], held_out or None, details)


def _from_0_to_1(times: dict[str, float]) -> dict[str, float]:
    first, last = min(times.values()), max(times.values())
    return {name: (time - first) / (last - first or 1) for name, time in times.items()}


def _parse(path: Path) -> _Transforms:
    try:
        return _Transforms.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check it") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "its text"
        raise InputError(path, f"is wrong at {place} ({fault['msg']})", "Correct it") from None


def _photo_name(file_path: str, files: set[str]) -> str:
    stem = posixpath.normpath(file_path.replace("\\", "/"))
    endings = ("", ".png", ".PNG", ".jpg", ".JPG", ".jpeg")
    return next((stem + ending for ending in endings if stem + ending in files), stem)


def _pinhole(path: Path, whole: _Transforms, frame: _Frame, photo: Photo) -> tuple[float, ...]:
    """(width, height, fx, fy, cx, cy)"""
    given = whole.model_dump(exclude={"frames"}, exclude_none=True)
    given |= frame.model_dump(exclude_none=True)
    if unread := [key for key in _UNREAD_KEYS if given.get(key)]:
        raise InputError(
            path,
            f"describes lens distortion (`{unread[0]}`), which the Blender format does not have",
            "Give the poses as a COLMAP model, or set `poses: estimate` on the scene",
        )
    width, height = given.get("w", photo.width), given.get("h", photo.height)
    if "fl_x" not in given and "camera_angle_x" not in given:
        raise InputError(path, "gives no field of view", "Add `camera_angle_x`, in radians")
    fx = given.get("fl_x") or width / 2 / math.tan(given["camera_angle_x"] / 2)
    principal = given.get("cx", width / 2), given.get("cy", height / 2)
    return width, height, fx, given.get("fl_y", fx), *principal


def _add_camera(model: pycolmap.Reconstruction, intrinsics: tuple[float, ...]) -> int:
    width, height, *params = intrinsics
    camera_id: int = model.num_cameras() + 1
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(
            camera_id=camera_id,
            model="PINHOLE",
            width=round(width),
            height=round(height),
            params=params,
        )
    )
    return camera_id


def _pose(path: Path, frame: _Frame) -> pycolmap.Rigid3d:
    matrix = np.array(frame.transform_matrix)
    axes, center = matrix[:3, :3] @ _TO_COLMAP_AXES, matrix[:3, 3]
    # A scaled camera object scales its matrix, but not its picture.
    left, lengths, right = np.linalg.svd(axes)
    if np.linalg.det(axes) <= 0 or lengths[0] > 1.01 * lengths[2]:
        raise InputError(
            path,
            f"the transform_matrix of {frame.file_path} mirrors or shears",
            "It must be a camera-to-world rotation and translation",
        )
    rotation = (left @ right).T
    return pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), -rotation @ center)
