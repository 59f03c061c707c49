"""Instant-NGP's and nerfstudio's transforms.json. Blender's files have the same keys."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nerfcore.capture.discovery.files import plain_path
from nerfcore.capture.importers import Importer
from nerfcore.config.text import read_text
from nerfcore.errors import InputError
from nerfcore.store.records import Record

if TYPE_CHECKING:
    from nerfcore.capture.importing.builder import Lens, SceneBuilder
    from nerfcore.capture.media.photos import Photo

_FILE = "transforms.json"

_Row = tuple[float, float, float, float]

_PERSPECTIVE = "OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "FULL_OPENCV"
_UNREAD_LENSES = "latlong", "equirectangular", "orthographic", "ftheta_p0", "distortion_params"


class _Intrinsics(BaseModel):
    """For the whole file, or for one frame."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow", defer_build=True)

    camera_angle_x: float | None = Field(None, gt=1e-6, lt=math.pi)
    camera_angle_y: float | None = Field(None, gt=1e-6, lt=math.pi)
    fl_x: float | None = Field(None, gt=0)
    fl_y: float | None = Field(None, gt=0)
    cx: float | None = None
    cy: float | None = None
    w: float | None = Field(None, gt=0)
    h: float | None = Field(None, gt=0)
    k1: float | None = None
    k2: float | None = None
    k3: float | None = None
    k4: float | None = None
    p1: float | None = None
    p2: float | None = None
    camera_model: str | None = None
    is_fisheye: bool | None = None


class _Frame(_Intrinsics):
    file_path: str
    mask_path: str | None = None
    time: float | None = Field(None, gt=-1e18, lt=1e18)
    transform_matrix: list[_Row] = Field(min_length=3, max_length=4)  # camera to world


class _Transforms(_Intrinsics):
    frames: list[_Frame]
    ply_file_path: str | None = None
    train_filenames: list[str] | None = None
    val_filenames: list[str] | None = None
    test_filenames: list[str] | None = None


def find(names: list[str]) -> list[str]:
    return [_FILE] if _FILE in names else []


def lacks_points(path: Path) -> bool:
    try:
        return b'"ply_file_path"' not in path.read_bytes()
    except OSError:  # the import stage will say so
        return False


def read(scene: "SceneBuilder") -> None:
    """Train on `train`, and hold out `test`, or `val` if there is no `test`."""
    capture, photos = scene.capture, scene.photos
    first, *scoring = scene.pose_files
    listed: dict[str, str] = {}  # a photo's file of poses
    times, masks = dict[str, float](), dict[str, str]()
    for file in [first, *scoring[-1:]]:
        whole = _parse(capture / file)
        shared = {key: value for key, value in whole if value is not None}
        photo_of = scene.photo_finder([frame.file_path for frame in whole.frames])
        scored = set(map(photo_of, whole.test_filenames or whole.val_filenames or []))
        wanted = whole.train_filenames and scored | set(map(photo_of, whole.train_filenames))
        for frame in whole.frames:
            name = photo_of(frame.file_path)
            if name not in photos:
                scene.left_out[name] = f"in {file}, but missing"
                continue
            if wanted and name not in wanted:
                continue
            if name in listed:
                raise InputError(
                    capture / file,
                    f"lists {name}, as {listed[name]} already does",
                    "List each photo once: a view that is trained on cannot be held out",
                )
            listed[name] = file
            scene.held_out |= {name} if file != first or name in scored else set()
            times |= {} if frame.time is None else {name: frame.time}
            masks |= {name: plain_path(frame.mask_path)} if frame.mask_path else {}
            given = shared | frame.model_dump(exclude_none=True)
            if "fl_x" in given and "w" not in given and _is_copy(name, frame.file_path):
                raise InputError(
                    capture / file,
                    f"does not say for what size its focal length is, and {name} is a resized copy",
                    "Add `w` and `h`",
                )
            lens = _lens(capture / file, given, photos[name])
            scene.add_camera(capture / file, name, lens, frame.transform_matrix[:3])
        if file not in listed.values():
            raise InputError(capture / file, "lists no photo that exists", "Check its `file_path`s")
        if file == first and whole.ply_file_path:
            scene.add_points(capture / plain_path(whole.ply_file_path))

    if scene.held_out == set(listed):
        raise InputError(capture / first, "holds out every photo", "Leave some to train on")
    if times and (timeless := next((name for name in listed if name not in times), None)):
        raise InputError(
            capture / listed[timeless], f"gives {timeless} no `time`", "Give all frames one"
        )
    scene.details |= {"times": _from_0_to_1(times)} if times else {}
    scene.details |= {"split_file": scoring[-1]} if scoring else {}
    scene.details |= {"masks": masks} if masks and scene.uses_masks else {}


def _is_copy(name: str, listed: str) -> bool:
    """Whether the photo was found in an images_N/ other than the one that the file lists."""
    folders = plain_path(listed).split("/")
    return name.startswith("images_") and name.partition("/")[0] not in folders


def _from_0_to_1(times: dict[str, float]) -> dict[str, float]:
    first, last = min(times.values()), max(times.values())
    return {name: (time - first) / (last - first or 1) for name, time in times.items()}


def _parse(path: Path) -> _Transforms:
    try:
        return _Transforms.model_validate_json(read_text(path, most_bytes=1 << 30))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "its text"
        raise InputError(path, f"is wrong at {place} ({fault['msg']})", "Correct it") from None


def _lens(path: Path, given: Record, photo: "Photo") -> "Lens":
    model = given.get("camera_model", "OPENCV")
    unread = [key for key in _UNREAD_LENSES if given.get(key)]
    if unread or model not in (*_PERSPECTIVE, "OPENCV_FISHEYE"):
        raise _unread_lens(path, f"`{unread[0] if unread else model}`")
    width, height = given.get("w", photo.width), given.get("h", photo.height)

    def focal(axis: str, side: float) -> float | None:
        angle = given.get(f"camera_angle_{axis}")
        found: float | None = given.get(f"fl_{axis}") or (angle and side / 2 / math.tan(angle / 2))
        return found

    fx, fy = focal("x", width), focal("y", height)
    if not (fx := fx or fy):
        raise InputError(path, "gives no field of view", "Add `camera_angle_x`, in radians")
    pinhole = fx, fy or fx, given.get("cx", width / 2), given.get("cy", height / 2)
    if "w" not in given and max(pinhole[2] / width, pinhole[3] / height) > 0.9:
        raise InputError(
            path, f"its `cx` and `cy` are not for {photo.name}'s size", "Add `w` and `h`"
        )
    k1, k2, k3, k4, p1, p2 = (given.get(key, 0.0) for key in ("k1", "k2", "k3", "k4", "p1", "p2"))
    if model == "OPENCV_FISHEYE" or given.get("is_fisheye"):
        if p1 or p2:
            raise _unread_lens(path, "a fisheye with `p1` or `p2`")
        return "OPENCV_FISHEYE", width, height, (*pinhole, k1, k2, k3, k4)
    if k4:  # OpenCV divides by it, and nerfstudio multiplies
        raise _unread_lens(path, "`k4`, on whose meaning tools differ")
    if k3:
        return "FULL_OPENCV", width, height, (*pinhole, k1, k2, p1, p2, k3, 0, 0, 0)
    if k1 or k2 or p1 or p2:
        return "OPENCV", width, height, (*pinhole, k1, k2, p1, p2)
    return "PINHOLE", width, height, pinhole


def _unread_lens(path: Path, what: str) -> InputError:
    return InputError(
        path,
        f"describes a lens that is not read ({what})",
        "Give the poses as a COLMAP model, or set `poses: estimate` on the scene",
    )


IMPORTER = Importer(
    find=find,
    read=read,
    rank=30,
    lacks_points=lacks_points,
    top_files=(_FILE,),
    names_any_file=True,
)
