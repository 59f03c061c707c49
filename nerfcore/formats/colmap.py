"""COLMAP's models, read and written with checks. Import pycolmap from here, to get zlib first."""

import errno
import zlib  # noqa: F401 (loaded after pycolmap, it aborts the process at the next PNG write)
from pathlib import Path

import numpy as np
import pycolmap
from numpy.typing import NDArray

from nerfcore.errors import InputError
from nerfcore.formats.colmap_framing import check_framing, names_in_text
from nerfcore.store.atomic import atomic_path

__all__ = ["pycolmap"]


def read_model(folder: Path) -> pycolmap.Reconstruction:
    try:
        check_framing(folder, _parameter_count)
        model = pycolmap.Reconstruction(folder)
        if not (folder / "images.bin").is_file():
            for image_id, name in names_in_text(folder / "images.txt").items():
                model.image(image_id).name = name
        posed_images(model)  # raises if the files do not fit each other
        return model
    except (ValueError, RuntimeError, IndexError, OSError) as error:
        raise InputError(
            folder,
            f"is not a whole COLMAP model ({' '.join(str(error).split())})",
            "It needs cameras, images and points3D, all .bin or all .txt. Export it again, or "
            "set `poses: estimate` on the scene",
        ) from error


def _parameter_count(model_id: int) -> int:
    if model_id < 0 or model_id not in map(int, pycolmap.CameraModelId.__members__.values()):
        raise ValueError(f"unknown camera model {model_id}")
    model = pycolmap.CameraModelId(model_id)
    return len(pycolmap.Camera.create_from_model_id(0, model, 1.0, 1, 1).params)


def write_model(model: pycolmap.Reconstruction, destination: Path) -> None:
    with atomic_path(destination) as folder:
        folder.mkdir()
        model.write_binary(folder)
        # COLMAP does not notice a write that fails.
        try:
            read_model(folder)
        except InputError as error:
            raise OSError(errno.ENOSPC, "the model was cut short") from error


def posed_images(model: pycolmap.Reconstruction) -> list[pycolmap.Image]:
    return sorted((model.image(i) for i in model.reg_image_ids()), key=lambda image: image.name)


def point_cloud(model: pycolmap.Reconstruction) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """Positions and colours, in the order of their ids."""
    points = [model.point3D(point_id) for point_id in sorted(model.point3D_ids())]
    positions = np.array([point.xyz for point in points], np.float64).reshape(-1, 3)
    colors = np.array([point.color for point in points], np.uint8).reshape(-1, 3)
    finite = (abs(positions) < 1e18).all(axis=1)  # as float32 too, and squared
    return positions[finite], colors[finite]
