"""What is fitted to each training photo beside the splats: its exposure, and its pose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfcore.config.run import SplatRun
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.kernels import layout

_GAIN, _TURN, _SHIFT = slice(0, 3), slice(3, 6), slice(6, 9)  # log gains; radians; scene depths
_RATES = np.repeat([1e-2, 2e-4, 2e-4], 3)  # at the start. They fall to a tenth
_BETAS = 0.7, 0.99
_POSES_FROM = 0.1  # of the steps: before that, the model is too rough to tell a camera anything


class Corrections:
    """Held-out photos get none. So that they still fit, the corrections average to nothing."""

    def __init__(self, run: SplatRun, names: Sequence[str], depth: float) -> None:
        self._run, self._depth = run, depth
        self._rows = {name: row for row, name in enumerate(names)}
        self.state = np.zeros((4, len(names), 9))  # the values, Adam's moments, and its counts
        self.gradient = np.zeros((len(names), 9))

    def camera(self, name: str, camera: Camera) -> Camera:
        if not self._run.refine_cameras:
            return camera
        own = self.state[0, self._rows[name]]
        turn = Rotation.from_rotvec(own[_TURN]).as_matrix()
        shifted = turn @ camera.translation + self._depth * own[_SHIFT]
        return replace(camera, rotation=turn @ camera.rotation, translation=shifted)

    def gains(self, name: str, image: Tensor) -> Tensor:
        """(width, 3), which is quicker to broadcast than (3,)."""
        return image.new_tensor(np.exp(self.state[0, self._rows[name], _GAIN])).repeat(
            image.shape[1], 1
        )

    def observe_image(self, name: str, exposed: Tensor, d_exposed: Tensor) -> None:
        self.gradient[self._rows[name], _GAIN] += (exposed * d_exposed).sum(0).sum(0).cpu().numpy()

    def observe_screen(
        self, name: str, step: int, camera: Camera, screen: Tensor, d_screen: Tensor
    ) -> None:
        """By how the splats' centres move. That their shapes change too is left out."""
        if not self._run.refine_cameras or step < _POSES_FROM * self._run.steps:
            return
        x, y = (screen[:, 0] - camera.cx) / camera.fx, (screen[:, 1] - camera.cy) / camera.fy
        pull_x, pull_y = d_screen[:, 0] * camera.fx, d_screen[:, 1] * camera.fy
        outward = x * pull_x + y * pull_y
        nearness = self._depth / screen[:, layout.DEPTH].clamp(min=camera.near)
        terms = [-(y * outward + pull_y), x * outward + pull_x, x * pull_y - y * pull_x]
        terms += [pull_x * nearness, pull_y * nearness, -outward * nearness]
        self.gradient[self._rows[name], _TURN.start :] += torch.stack(terms).sum(1).cpu().numpy()

    def update(self, step: int, gradient: Float64) -> None:
        """`gradient` is the sum of every rank's."""
        rows = np.flatnonzero(gradient.any(axis=1))
        (values, first, second, counts), slope = self.state[:, rows], gradient[rows]
        counts += slope != 0
        first += (1 - _BETAS[0]) * (slope - first)
        second += (1 - _BETAS[1]) * (slope**2 - second)
        mean, square = (
            m / (1 - b ** counts.clip(min=1)) for m, b in zip((first, second), _BETAS, strict=True)
        )
        values -= _RATES * 0.1 ** (step / self._run.steps) * mean / (np.sqrt(square) + 1e-15)
        self.state[:, rows] = values, first, second, counts
        self.state[0] -= self.state[0].mean(axis=0)
        self.gradient[:] = 0
