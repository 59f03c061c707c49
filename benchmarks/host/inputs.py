"""What the cases share, today's and the baseline's."""

from collections.abc import Callable

import numpy as np
import torch

from nerfcore.geometry.camera import Camera
from nerfcore.geometry.view import View

Step = Callable[[], object]

LATE_STEP = 10_001  # all harmonics are active, and nothing periodic is due
PAIRS = 6_000_000  # of a splat and a tile, in a view or in a piece of one


def camera_of(width: int, height: int) -> Camera:
    focal, translation = 1200.0, np.array([0.0, 0.0, 4.0])
    return Camera(width, height, focal, focal, width / 2, height / 2, np.eye(3), translation)


def view_of(camera: Camera, device: torch.device, rows: int | None = None) -> View:
    """A photo on the device, or so many of its rows."""
    pixels = torch.empty(rows or camera.height, camera.width, 3, dtype=torch.uint8, device=device)
    return View("photo", camera, pixels, None, camera.width * camera.height)
