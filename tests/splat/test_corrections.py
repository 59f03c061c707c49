"""Each correction recovers a fault that was planted in photos of known splats."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from nerfcore.config.run import SplatRun
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.view import View
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.splat.corrections import Corrections
from nerfcore.splat.fit import SplatFit
from nerfcore.splat.model import Splats

from support.splats import random_splats

NAMES = "left", "right"
CAMERA = Camera.looking_at((0.5, -4, 1), (0, 0, 0), size=(96, 72), fov=35)
FROZEN = dict.fromkeys(("scale_lr", "rotation_lr", "opacity_lr", "color_lr", "sh_lr"), 0) | {
    "position_lr": 1e-12,
    "position_lr_final": 1e-12,
    "densify": "none",
    "sh_degree": 0,
}


def corrections_for(cameras, gains, **keys):
    """Photos taken by these cameras at these gains, which all claim to be CAMERA's."""
    kernels, run = CpuKernels(1), SplatRun(steps=600, **FROZEN, **keys)
    splats = Splats(random_splats(1500, degree=0, spread=0.8, log_scale=-3), 0)
    splats.harmonics.clamp_(-1.5, 1)
    views = []
    for name, camera, gain in zip(NAMES, cameras, gains, strict=True):
        photo = splats.render(kernels, camera, (0, 0, 0)) * torch.tensor(gain) * 255
        views.append(View(name, CAMERA, photo.round().byte(), None, 96 * 72))
    fit = SplatFit(splats, run, 1.0, kernels, Stopwatch())
    fit.corrections = Corrections(run, NAMES, depth=4.0)
    for step in range(run.steps):
        fit.update(range(step, step + 1), [views[step % 2]])
    return fit.corrections, splats.means.double().numpy()


def test_exposure_and_white_balance_are_recovered():
    gains = np.array([[1.2, 1.1, 0.9]]) ** [[1], [-1]]
    found, _ = corrections_for([CAMERA] * 2, gains, exposure=True)
    for name, gain in zip(NAMES, gains, strict=True):
        assert found.gains(name, torch.zeros(1, 1, 3))[0].tolist() == pytest.approx(gain, abs=0.01)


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
