"""A COLMAP model, built from cameras in other conventions."""

from pathlib import Path

import numpy as np

from nerfcore.capture.sfm.colmap import pycolmap
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64

Lens = tuple[str, float, float, tuple[float, ...]]  # COLMAP's model, width, height, parameters

_FROM_OPENGL = np.diag([1.0, -1.0, -1.0])
_LARGEST = 1e15


class ModelBuilder:
    def __init__(self) -> None:
        self.model = pycolmap.Reconstruction()
        self._cameras: dict[Lens, int] = {}

    def add(self, file: Path, name: str, lens: Lens, to_world: Float64) -> None:
        """`to_world` is (3, 4), of a camera that looks down -z with y up. `file` gave them."""
        kind, width, height, params = lens
        sizes_fit = all(1 <= side < 1e6 for side in (width, height))
        if not (sizes_fit and (abs(np.append(to_world, params)) < _LARGEST).all()):
            raise InputError(file, f"the camera of {name} is not valid", "Correct it")
        if lens not in self._cameras:
            self._cameras[lens] = number = len(self._cameras) + 1
            size = {"width": round(width), "height": round(height)}
            camera = pycolmap.Camera(camera_id=number, model=kind, params=params, **size)
            self.model.add_camera_with_trivial_rig(camera)
        number = self.model.num_images() + 1
        image = pycolmap.Image(name=name, camera_id=self._cameras[lens], image_id=number)
        self.model.add_image_with_trivial_frame(image, _pose(file, name, to_world))


def _pose(file: Path, name: str, to_world: Float64) -> pycolmap.Rigid3d:
    axes, center = to_world[:, :3] @ _FROM_OPENGL, to_world[:, 3]
    # A scaled camera object scales its matrix, but not its picture.
    left, lengths, right = np.linalg.svd(axes)
    if np.linalg.det(axes) <= 0 or lengths[0] > 1.01 * lengths[2]:
        raise InputError(
            file,
            f"the matrix of {name} mirrors or shears",
            "It must be a camera-to-world rotation and translation",
        )
    rotation = (left @ right).T
    return pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), -rotation @ center)
