"""Camera paths: one that suits the capture, or one from a file."""

import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, RotationSpline

from nerfcore.config.text import read_text
from nerfcore.errors import InputError
from nerfcore.geometry.camera import FLIP_YZ, Camera, Float64
from nerfcore.geometry.level import levelling
from nerfcore.products.model import Model

_KEYS = 6
_WIDEST_GAP = np.radians(60)  # between cameras that circle their subject


def automatic_path(model: Model, frames: int) -> list[Camera]:
    """A loop. It keeps near the photos, since a model is only sound where they were taken."""
    cameras, (center, distance), axes = (
        list(model.cameras.values()),
        model.focus,
        levelling(model.up),
    )
    if not cameras:
        lens = Camera.looking_at((distance, 0, 0), (0, 0, 0), size=(1280, 720))
        return _orbit(lens, center, axes, distance, 0.3 * distance, frames)
    eyes = np.array([camera.center for camera in cameras]) - center
    x, y, z = axes @ eyes.T
    angles, lens = np.sort(np.arctan2(y, x)), cameras[len(cameras) // 2]
    facing = -np.einsum("ij,ij->i", eyes, [c.forward for c in cameras]) / np.linalg.norm(
        eyes, axis=1
    )
    circles = np.diff(angles, append=angles[0] + 2 * np.pi).max() < _WIDEST_GAP
    if circles and np.quantile(facing, 0.2) > 0.9:
        path = _orbit(lens, center, axes, np.median(np.hypot(x, y)), np.median(z), frames)
    else:
        keys = [cameras[index] for index in _tour(eyes)]
        path = interpolated(
            [
                replace(lens, rotation=k.rotation, translation=k.translation)
                for k in (*keys, keys[0])
            ],
            frames + 1,
        )[:-1]
    moves = lens.time is not None
    return [replace(c, time=n / max(frames - 1, 1) if moves else None) for n, c in enumerate(path)]


def _orbit(
    lens: Camera, center: Float64, axes: Float64, radius: float, height: float, frames: int
) -> list[Camera]:
    angles = np.linspace(0, 2 * np.pi, frames, endpoint=False)
    eyes = (center + (radius * np.cos(a), radius * np.sin(a), height) @ axes for a in angles)
    poses = (Camera.looking_at(eye, center, axes[2]) for eye in eyes)
    return [replace(lens, rotation=pose.rotation, translation=pose.translation) for pose in poses]


def _tour(eyes: Float64) -> list[int]:
    """A short round trip over cameras that are spread out, but not on the capture's rim."""
    offsets = np.linalg.norm(eyes - np.median(eyes, axis=0), axis=1)
    inner = np.flatnonzero(offsets <= np.quantile(offsets, 0.75))
    tour = [int(inner[0])]
    while len(tour) < min(_KEYS, len(inner)):
        apart = np.linalg.norm(eyes[inner, None] - eyes[tour], axis=2).min(axis=1)
        tour.append(int(inner[apart.argmax()]))

    def length(order: list[int]) -> float:
        return float(np.linalg.norm(eyes[order] - eyes[np.roll(order, 1)], axis=1).sum())

    for i, j in [*combinations(range(len(tour) + 1), 2)] * 3:
        tour = min(tour, [*tour[:i], *tour[i:j][::-1], *tour[j:]], key=length)
    return tour


def interpolated(keys: list[Camera], frames: int) -> list[Camera]:
    """At an even pace, with the first one's lens."""
    if len(keys) < 2:
        return keys * frames
    centers = np.array([key.center for key in keys])
    legs = np.linalg.norm(np.diff(centers, axis=0), axis=1)
    times = np.cumsum([0, *(legs + 0.3 * (legs.mean() or 1))])
    at = np.linspace(0, times[-1], frames)
    is_loop = len(keys) > 2 and np.array_equal(centers[0], centers[-1])
    eyes = CubicSpline(times, centers, bc_type="periodic" if is_loop else "natural")(at)
    turns = RotationSpline(times, Rotation.from_matrix([key.rotation for key in keys]))(at)
    moments = (
        [None] * frames
        if keys[0].time is None
        else np.interp(at, times, [k.time or 0 for k in keys])
    )
    return [
        replace(keys[0], rotation=rotation, translation=-rotation @ eye, time=moment)
        for rotation, eye, moment in zip(turns.as_matrix(), eyes, moments, strict=True)
    ]


def read_path(path: Path, model: Model) -> list[Camera]:
    """A transforms.json, or nerfstudio's camera path, in the model's frame."""
    near = min(0.2, 0.1 * model.focus[1])
    try:
        whole = json.loads(read_text(path))
        frames = [whole | frame for frame in whole.get("camera_path") or whole["frames"]]
        if not frames:
            raise ValueError("it has no frames")
        return [replace(_camera(frame), near=near) for frame in frames]
    except (
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            path,
            f"is no camera path ({detail})",
            "Give `frames` with a `transform_matrix` each, and `w`, `h` and `fl_x`",
        ) from error


def _camera(given: dict[str, float]) -> Camera:
    width = round(given.get("w") or given.get("render_width") or 800)
    height = round(given.get("h") or given.get("render_height") or 800)
    if "fov" in given:
        fx = height / 2 / np.tan(np.radians(given["fov"]) / 2)
    else:
        fx = given.get("fl_x") or width / 2 / np.tan(given["camera_angle_x"] / 2)
    matrix = np.reshape(given.get("camera_to_world") or given["transform_matrix"], (-1, 4))[:3]
    rotation = (matrix[:, :3] @ FLIP_YZ).T
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) or np.linalg.det(rotation) < 0:
        raise ValueError("a matrix is no rotation")
    if not (0 < width <= 16384 and 0 < height <= 16384 and fx > 0):
        raise ValueError("a size or a field of view is out of range")
    lens = fx, given.get("fl_y", fx), given.get("cx", width / 2), given.get("cy", height / 2)
    return Camera(width, height, *lens, rotation, -rotation @ matrix[:, 3], time=given.get("time"))
