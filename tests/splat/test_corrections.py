"""Each correction recovers a fault that was planted in photos of known splats."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from nerfcore.geometry.camera import Camera
from nerfcore.geometry.view import View
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.splat.corrections import Corrections
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep

from support.drawing import rendered
from support.splats import random_splats

NAMES = "left", "right"
CAMERA = Camera.looking_at((0.5, -4, 1), (0, 0, 0), size=(96, 72), fov=35)
FROZEN = dict.fromkeys(("scale_lr", "rotation_lr", "opacity_lr", "color_lr", "sh_lr"), 0) | {
    "position_lr": 1e-12,
    "position_lr_final": 1e-12,
    "densify": "none",
    "sh_degree": 0,
}


def corrections_for(cameras, gains, alpha=False, **keys):
    """Photos taken by these cameras at these gains, which all claim to be CAMERA's."""
    kernels, run = CpuKernels(1), SplatMethod(steps=600, **FROZEN, **keys)
    splats = Splats(random_splats(1500, degree=0, spread=0.8, log_scale=-3), 0)
    splats.harmonics.clamp_(-1.5, 1)
    views = []
    for name, camera, gain in zip(NAMES, cameras, gains, strict=True):
        photo, on_white = (rendered(splats, kernels, camera, (shade,) * 3) for shade in (0, 1))
        opacity, photo = 1 - (on_white - photo)[..., :1], photo * torch.tensor(gain)
        photo = torch.cat([photo / opacity.clamp(min=1e-3), opacity], 2) if alpha else photo
        views.append(View(name, CAMERA, (255 * photo).round().byte(), None, 96 * 72))
    fit = SplatStep(splats, run, 1.0, kernels, Stopwatch())
    fit.corrections = Corrections(run, dict.fromkeys(NAMES, CAMERA), depth=4.0)
    for step in range(run.steps):
        fit.update(range(step, step + 1), [views[step % 2]])
    return fit.corrections, splats.means.double().numpy()


@pytest.mark.parametrize("alpha", [False, True])
def test_exposure_and_white_balance_are_recovered(alpha):
    gains = np.array([[1.2, 1.1, 0.9]]) ** [[1], [-1]]
    found, _ = corrections_for([CAMERA] * 2, gains, alpha, exposure=True)
    for name, gain in zip(NAMES, gains, strict=True):
        assert found.gains(name) == pytest.approx(gain, abs=0.01)


def test_a_knocked_camera_is_put_back():
    cameras = []
    for sign in (1, -1):
        turn = Rotation.from_rotvec(sign * np.array([0.006, -0.004, 0.01])).as_matrix()
        moved = turn @ CAMERA.translation + sign * np.array([0.01, 0.015, -0.02])
        cameras.append(replace(CAMERA, rotation=turn @ CAMERA.rotation, translation=moved))
    found, points = corrections_for(cameras, np.ones((2, 3)), refine_cameras=True)
    for name, true in zip(NAMES, cameras, strict=True):
        before, after = (
            np.median(np.linalg.norm(camera.project(points)[0] - true.project(points)[0], axis=1))
            for camera in (CAMERA, found.camera(name, CAMERA))
        )
        assert before > 0.4
        assert after < before / 5


def test_a_drift_of_the_whole_world_is_not_followed():
    random, cameras = np.random.default_rng(0), {}
    for number, eye in enumerate(random.normal(0, 4, (12, 3))):
        cameras[str(number)] = Camera.looking_at(eye, (0, 0, 0))
    corrections = Corrections(SplatMethod(refine_cameras=True), cameras, depth=4.0)
    turn, shift = Rotation.from_rotvec([1e-4, -2e-4, 3e-4]).as_matrix(), np.array([3, 1, -2]) * 1e-4
    for values, camera in zip(corrections.state[0], cameras.values(), strict=True):
        local = camera.rotation @ turn @ camera.rotation.T
        moved = (camera.rotation @ shift + camera.translation) / 1.0002
        values[3:6] = Rotation.from_matrix(local).as_rotvec()
        values[6:] = (moved - local @ camera.translation) / 4
    corrections.update(0, corrections.gradient)
    assert abs(corrections.state[0]).max() < 1e-6
