"""COLMAP's databases: built on a local disk, and put together from others row by row.

All those of a scene number its photos alike, so rows keep their ids from one to the next.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.capture.media.photos import Photo
from nerfcore.capture.sfm.runtime import internal_name
from nerfcore.errors import InputError
from nerfcore.formats.colmap import pycolmap
from nerfcore.store.atomic import atomic_path, disk_full, explained_write_errors

FEATURES = "keypoints", "descriptors"
MATCHES = "matches", "two_view_geometries"

_GUESSED_FOCAL = 1.2  # times the longest side


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder under TMPDIR: SQLite's locks fail on many network filesystems."""
    parent = Path(tempfile.gettempdir())
    with explained_write_errors(parent), tempfile.TemporaryDirectory(prefix="nerfcore-") as folder:
        try:
            yield Path(folder)
        except (RuntimeError, ValueError, sqlite3.OperationalError) as error:
            if "disk is full" in str(error) or "disk I/O error" in str(error):
                raise disk_full(parent, "it is the scratch space that TMPDIR names") from error
            raise


def publish_database(database: Path, destination: Path) -> None:
    with atomic_path(destination) as partial:
        shutil.copyfile(database, partial)


def new_database(scratch: Path, photos: list[Photo]) -> Path:
    """A database with one camera for each device and size. A photo's id is its index plus one."""
    cameras: dict[tuple[str, tuple[int, int]], pycolmap.Camera] = {}
    for photo in photos:
        size = photo.size(upright=True)
        if (photo.device, size) not in cameras:
            focal, number = photo.focal or _GUESSED_FOCAL * max(size), len(cameras) + 1
            camera = pycolmap.Camera.create_from_model_name(number, "SIMPLE_RADIAL", focal, *size)
            camera.has_prior_focal_length = photo.focal is not None
            cameras[photo.device, size] = camera
    own = {i: cameras[photo.device, photo.size(upright=True)] for i, photo in enumerate(photos)}
    return describe_photos(scratch / "database.db", own)


def describe_photos(database: Path, cameras: dict[int, pycolmap.Camera]) -> Path:
    """Write `cameras`, by photo index. Rigs get their camera's id, and frames their photo's."""
    with pycolmap.Database.open(database) as opened, pycolmap.DatabaseTransaction(opened):
        for camera in {camera.camera_id: camera for camera in cameras.values()}.values():
            opened.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            opened.write_rig(rig, use_rig_id=True)
        for index, camera in cameras.items():
            image = pycolmap.Image(
                name=internal_name(index), camera_id=camera.camera_id, image_id=index + 1
            )
            opened.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=index + 1, rig_id=camera.camera_id)
            frame.add_data_id(image.data_id)
            opened.write_frame(frame, use_frame_id=True)
    return database


def copy_rows(
    source: Path,
    destination: Path,
    tables: Iterable[str],
    stage: str,
    photos: Iterable[int] | None = None,
) -> None:
    """Copy the tables' rows, or only those of `photos`. `stage` made the source, for errors."""
    ids = None if photos is None else ",".join(str(int(index) + 1) for index in photos)
    with (
        _reading(source, stage) as address,
        closing(sqlite3.connect(destination.absolute().as_uri(), uri=True)) as database,
        database,
    ):
        database.execute("ATTACH ? AS source", (address,))
        for table in tables:
            chosen = "" if ids is None else f"WHERE image_id IN ({ids})"
            database.execute(f"INSERT INTO main.{table} SELECT * FROM source.{table} {chosen}")


def delete_features(database: Path, photos: list[int]) -> None:
    with closing(sqlite3.connect(database)) as opened, opened:
        for table in FEATURES:
            opened.executemany(
                f"DELETE FROM {table} WHERE image_id = ?", [(i + 1,) for i in photos]
            )


def read_descriptors(source: Path, photos: Iterable[int]) -> Iterator[NDArray[np.uint8]]:
    """Each photo's descriptors, (features, 128)."""
    with (
        _reading(source, "features") as address,
        closing(sqlite3.connect(address, uri=True)) as database,
    ):
        for index in photos:
            query = "SELECT data FROM descriptors WHERE image_id = ?"
            (data,) = database.execute(query, (int(index) + 1,)).fetchone() or (None,)
            yield np.frombuffer(data or b"", np.uint8).reshape(-1, 128)


@contextmanager
def _reading(source: Path, stage: str) -> Iterator[str]:
    if not source.is_file():
        raise InputError(source, "no such file", f"Run `nerfcore {stage}` first")
    try:
        yield f"{source.absolute().as_uri()}?immutable=1"  # which takes no locks
    except sqlite3.DatabaseError as error:
        if "disk is full" in str(error) or "disk I/O error" in str(error):
            raise
        raise InputError(
            source,
            f"is not a whole database of this scene ({error})",
            f"Delete it and run the study, or `nerfcore {stage}`, again",
        ) from error
