"""The camera of a map."""

from dataclasses import dataclass

import numpy as np

from nerfcore.geometry.camera import Camera, Float64

_DISTANCE = 1e5  # times the image's side, at which perspective no longer shows


@dataclass(frozen=True, eq=False)
class OrthographicCamera:
    """It looks straight down. `matrix` (3, 4) takes a point to its pixel coordinates and height."""

    width: int
    height: int
    matrix: Float64

    def distant(self) -> tuple[Camera, float]:
        """A pinhole camera with the same pixels, and how far it is above a height of 0."""
        linear = self.matrix[:, :3]
        scales = np.linalg.norm(linear, axis=1)
        rotation = linear / scales[:, None] * [[1], [1], [-1]]
        cx, cy = self.width / 2, self.height / 2
        middle = np.linalg.solve(linear, np.array([cx, cy, 0]) - self.matrix[:, 3])
        distance = float(_DISTANCE * max(self.width, self.height) / scales[0])
        translation = np.array([0, 0, distance]) - rotation @ middle
        fx, fy = (distance * scales[:2]).tolist()
        return Camera(self.width, self.height, fx, fy, cx, cy, rotation, translation), distance
