"""Rendered depth against a depth sensor's, on 7-Scenes.

TRUTH has frame-N.depth.png in millimetres, frame-N.pose.txt from that camera to the world, and its
lens. The colour camera lies beside it, so the sensor's points are projected into the colour view.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.depth_maps import Projected
from nerfcore.products.model import Model

_NO_READING = 0, 65535
_FITTED_VIEWS, _FITTED_POINTS = 24, 500


def sensor_points(truth: Path, name: str) -> Float64:
    """In metres, in the sensor's own axes."""
    frame = Path(name).name.partition(".")[0]
    depth = np.asarray(Image.open(truth / f"{frame}.depth.png"))[::4, ::4]
    y, x = np.nonzero(~np.isin(depth, _NO_READING))
    rays = np.column_stack([4 * x, 4 * y, np.ones(len(x))])
    lens = np.loadtxt(truth / "camera-intrinsics.txt")
    return rays @ np.linalg.inv(lens).T * depth[y, x, None] / 1000


def metres_per_unit(truth: Path, model: Model) -> float:
    """By the spread of the cameras, and of the sensor's own poses."""
    frames = (Path(name).name.partition(".")[0] for name in model.cameras)
    true = np.array([np.loadtxt(truth / f"{frame}.pose.txt")[:3, 3] for frame in frames])
    ours = np.array([camera.center for camera in model.cameras.values()])
    return float(np.sqrt(true.var(axis=0).sum() / ours.var(axis=0).sum()))


def errors(camera: Camera, depth: Float64, points: Float64, rig: Float64) -> Float64:
    """In metres. `rig` is the rotation and the shift between the cameras, and the model's scale."""
    local = (Rotation.from_rotvec(rig[:3]).apply(points) + rig[3:6]) / rig[6]
    seen = Projected.of(local @ camera.rotation + camera.center, camera)
    found, (x, y) = np.full(len(points), np.nan), seen.pixels.astype(int).T
    found[seen.indices] = rig[6] * (depth[y, x] - seen.depths)
    return found


def median_errors(truth: Path, model: Model, names: Sequence[str]) -> tuple[float, float]:
    """On these views, in metres: with the scale of the poses alone, and with a fitted rig.

    The rig's seven numbers are fitted on other views.
    """

    def view(name: str, most: int | None = None) -> tuple[Camera, Float64, Float64]:
        camera, points = model.cameras[name], sensor_points(truth, name)
        every = len(points) // most + 1 if most else 1
        return camera, model.render(camera, depth=True).depth, points[::every]

    def all_errors(rig: Float64, views: list[tuple[Camera, Float64, Float64]]) -> Float64:
        return np.concatenate([errors(*own, rig) for own in views])

    others = [name for name in model.cameras if name not in {*names, *model.held_out}]
    fitting = [view(name, _FITTED_POINTS) for name in others[:: len(others) // _FITTED_VIEWS + 1]]
    plain = np.array([0, 0, 0, 0, 0, 0, metres_per_unit(truth, model)])

    def residuals(rig: Float64) -> Float64:
        return np.nan_to_num(all_errors(rig, fitting))

    def jacobian(rig: Float64) -> Float64:
        """In steps of some pixels, since a depth map is flat within one."""
        steps = 0.01 * np.diag([1, 1, 1, 1, 1, 1, plain[6]])
        changes = [all_errors(rig + s, fitting) - all_errors(rig - s, fitting) for s in steps]
        return np.nan_to_num(np.column_stack(changes)).clip(-0.1, 0.1) / (2 * steps.diagonal())

    fitted = least_squares(residuals, plain, jacobian, loss="cauchy", f_scale=0.02, max_nfev=30).x
    scored = [view(name) for name in names]
    first, second = (np.nanmedian(abs(all_errors(rig, scored))) for rig in (plain, fitted))
    return float(first), float(second)
