"""What an importer fills: a COLMAP model, built from cameras in other conventions."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nerfcore.capture.importing.names import PhotoNames
from nerfcore.capture.ingest import Inventory
from nerfcore.errors import InputError
from nerfcore.formats.colmap import pycolmap
from nerfcore.formats.colmap_streams import ModelFiles
from nerfcore.formats.point_cloud import read_point_cloud
from nerfcore.geometry.camera import Float64
from nerfcore.store.records import Record

Lens = tuple[str, float, float, tuple[float, ...]]  # COLMAP's model, width, height, parameters

_FROM_OPENGL = np.diag([1.0, -1.0, -1.0])
_LARGEST = 1e15


class SceneBuilder:
    def __init__(self, capture: Path, inventory: Inventory) -> None:
        # What the importer is given. Names are paths from the capture's folder.
        self.capture, self.pose_files = capture, inventory.pose_files
        self.photos = {photo.name: photo for photo in inventory.photos}
        self.unusable = inventory.unusable
        self.uses_masks = inventory.masks != "none"
        self.photo_finder = PhotoNames(capture, inventory).finder
        # What it fills in.
        self.model = pycolmap.Reconstruction()
        self.files: ModelFiles | None = None  # of keypoints and points that `model` leaves on disk
        self.left_out: dict[str, str] = {}  # photos that it has a pose for but cannot use, and why
        self.held_out: set[str] = set()  # if the format has a split
        self.details: Record = {}  # for poses.json
        self._cameras: dict[Lens, int] = {}

    def add_camera(self, file: Path, name: str, lens: Lens, matrix: ArrayLike) -> None:
        """Pose the photo `name`. Errors name `file`.

        `matrix` is camera to world, (3, 4), for a camera that looks down -z with y up.
        """
        to_world = np.asarray(matrix, np.float64)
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

    def add_points(self, file: Path) -> None:
        """Add the points of a PLY file."""
        for position, color in zip(*read_point_cloud(file), strict=True):
            self.model.add_point3D(position, pycolmap.Track(), color)


def _pose(file: Path, name: str, to_world: Float64) -> pycolmap.Rigid3d:
    axes, center = to_world[:, :3] @ _FROM_OPENGL, to_world[:, 3]
    # A scaled camera object scales its matrix, but not its image.
    left, lengths, right = np.linalg.svd(axes)
    if np.linalg.det(axes) <= 0 or lengths[0] > 1.01 * lengths[2]:
        raise InputError(
            file,
            f"the matrix of {name} mirrors or shears",
            "It must be a camera-to-world rotation and translation",
        )
    rotation = (left @ right).T
    return pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), -rotation @ center)
