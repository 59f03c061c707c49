"""What is fitted to each training photo beside the splats: its exposure, and its pose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import orth
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.view import View
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Color
from nerfcore.methods.splat.settings import SplatRun

_GAIN, _ROTATION, _SHIFT = slice(0, 3), slice(3, 6), slice(6, 9)  # log gains; radians; scene depths
_RATES = np.repeat([1e-2, 2e-4, 2e-4], 3)  # at the start. They fall to a tenth
_BETAS = 0.7, 0.99
_POSES_FROM = 0.1  # of the steps: before that, the model is too rough to tell a camera anything
_PHOTOS_A_STEP = 500


class Corrections:
    """Held-out photos get none. So that they still fit, nothing may change all photos alike."""

    def __init__(self, run: SplatRun, cameras: Mapping[str, Camera], depth: float) -> None:
        self._run, self._depth = run, depth
        self._numbers = {name: row for row, name in enumerate(cameras)}
        self._common = _common_changes(list(cameras.values()), depth)
        self.state = np.zeros((4, len(cameras), 9))  # the values, Adam's moments, and its counts
        self.gradient = np.zeros((len(cameras), 9))
        self.is_frozen = False

    def by_name(self) -> dict[str, list[float]]:
        return dict(zip(self._numbers, self.state[0].round(9).tolist(), strict=True))

    def freeze(self, by_name: Mapping[str, Sequence[float]]) -> None:
        """At the values of another run, so that all segments correct a photo alike."""
        self.state[0], self.is_frozen = [by_name[name] for name in self._numbers], True

    def camera(self, name: str, camera: Camera) -> Camera:
        if not self._run.refine_cameras:
            return camera
        own = self.state[0, self._numbers[name]]
        rotation = Rotation.from_rotvec(own[_ROTATION]).as_matrix()
        shifted = rotation @ camera.translation + self._depth * own[_SHIFT]
        return replace(camera, rotation=rotation @ camera.rotation, translation=shifted)

    def gains(self, name: str) -> Float64:
        return np.asarray(np.exp(self.state[0, self._numbers[name], _GAIN]))

    def observe_image(self, view: View, image: Tensor, background: Color, d_image: Tensor) -> None:
        """`image` has the gains in it."""
        if self.is_frozen:
            return
        if view.pixels.shape[2] == 4:
            image = image - image.new_tensor(background) * (1 - view.pixels[..., 3:] / 255)
        self.gradient[self._numbers[view.name], _GAIN] += (
            (image * d_image).sum(0).sum(0).cpu().numpy()
        )

    def observe_screen(
        self, name: str, step: int, camera: Camera, projected: Tensor, d_projected: Tensor
    ) -> None:
        """By how the splats' centres move. That their shapes change too is left out."""
        if self.is_frozen or not self._run.refine_cameras or step < _POSES_FROM * self._run.steps:
            return
        # Rows of zeros would change how the sums round, and so culling the result.
        moving = d_projected[:, layout.CENTER].any(1).nonzero()[:, 0]
        projected, d_projected = (
            projected.index_select(0, moving),
            d_projected.index_select(0, moving),
        )
        x, y = (projected[:, 0] - camera.cx) / camera.fx, (projected[:, 1] - camera.cy) / camera.fy
        d_x, d_y = d_projected[:, 0] * camera.fx, d_projected[:, 1] * camera.fy
        outward = x * d_x + y * d_y
        nearness = self._depth / projected[:, layout.DEPTH].clamp(min=camera.near)
        terms = [-(y * outward + d_y), x * outward + d_x, x * d_y - y * d_x]
        terms += [d_x * nearness, d_y * nearness, -outward * nearness]
        self.gradient[self._numbers[name], _ROTATION.start :] += (
            torch.stack(terms).sum(1).cpu().numpy()
        )

    def update(self, step: int, gradient: Float64) -> None:
        """`gradient` is the sum of every rank's."""
        seen = np.flatnonzero(gradient.any(axis=1))
        (values, first, second, counts), slope = self.state[:, seen], gradient[seen]
        counts += slope != 0
        first += (1 - _BETAS[0]) * (slope - first)
        second += (1 - _BETAS[1]) * (slope**2 - second)
        mean, square = (
            m / (1 - b ** counts.clip(min=1)) for m, b in zip((first, second), _BETAS, strict=True)
        )
        values -= _RATES * 0.1 ** (step / self._run.steps) * mean / (np.sqrt(square) + 1e-15)
        self.state[:, seen] = values, first, second, counts
        # This touches every photo, so the coarse stage of a large site does it less often.
        period = 1 + len(gradient) // _PHOTOS_A_STEP if self._run.strategy == "segments" else 1
        if step // self._run.batch_size % period == 0:
            common = (self._common * self.state[0]).sum(axis=(1, 2), keepdims=True)
            self.state[0] -= (common * self._common).sum(axis=0)
        self.gradient[:] = 0


def _common_changes(cameras: Sequence[Camera], depth: float) -> Float64:
    """(changes, cameras, 9), orthonormal: those that brighten, rotate, move or scale the world."""
    rotations = np.array([camera.rotation for camera in cameras])
    centers = np.array([camera.center for camera in cameras]) / depth
    centers -= centers.mean(axis=0)
    changes = np.zeros((10, len(cameras), 9))

    def local(vectors: Float64) -> Float64:
        return np.asarray((rotations @ vectors[..., None])[..., 0])

    for number, axis in enumerate(np.eye(3)):
        changes[number, :, _GAIN] = axis
        changes[3 + number, :, _ROTATION] = changes[6 + number, :, _SHIFT] = local(axis)
        changes[3 + number, :, _SHIFT] = local(np.cross(axis, centers))
    changes[9, :, _SHIFT] = local(centers)
    return np.asarray(orth(changes.reshape(10, -1).T, 1e-9).T.reshape(-1, len(cameras), 9))
