"""The features stage: SIFT features of the upright photos, in a COLMAP database."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nerfcore.capture.colmap import internal_name, publish_database, pycolmap, scratch_folder
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.photos import Photo, on_black
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings

log = logging.getLogger(__name__)

_GUESSED_FOCAL = 1.2  # times the longest side
_STAGED_PER_THREAD = 8


def extract_features(
    capture: Path, scene: SceneFolder, settings: SceneSettings, threads: int
) -> None:
    photos = Inventory.read(scene).photos
    options = pycolmap.FeatureExtractionOptions(
        max_image_size=settings.feature_size, num_threads=threads
    )
    options.sift.max_num_features = settings.max_features

    with scratch_folder() as scratch, ThreadPoolExecutor(threads) as pool:
        database = scratch / "database.db"
        _describe_photos(database, photos)

        def stage(index: int) -> str:
            """COLMAP gets our decoding of the photo, not its own, which would ignore rotation."""
            image = on_black(photos[index].load(capture, upright=True))
            image.convert("L").save(scratch / internal_name(index))
            return internal_name(index)

        batch = _STAGED_PER_THREAD * threads
        for first in range(0, len(photos), batch):
            names = list(pool.map(stage, range(first, min(first + batch, len(photos)))))
            pycolmap.extract_features(database, scratch, names, extraction_options=options)
            for name in names:
                (scratch / name).unlink()

        with pycolmap.Database.open(database) as opened:
            log.info("%d features in %d photos", opened.num_keypoints(), len(photos))
        publish_database(database, scene.features)


def _describe_photos(database: Path, photos: list[Photo]) -> None:
    """One camera for each device and size. A photo's id is its index plus one."""
    cameras: dict[tuple[str, tuple[int, int]], tuple[pycolmap.Camera, int]] = {}
    with pycolmap.Database.open(database) as opened:
        for index, photo in enumerate(photos):
            size = photo.size(upright=True)
            if (photo.device, size) not in cameras:
                cameras[photo.device, size] = _add_camera(opened, photo, size)
            camera, rig_id = cameras[photo.device, size]
            image = pycolmap.Image(
                name=internal_name(index), camera_id=camera.camera_id, image_id=index + 1
            )
            opened.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(rig_id=rig_id)
            frame.add_data_id(image.data_id)
            opened.write_frame(frame)


def _add_camera(
    database: pycolmap.Database, photo: Photo, size: tuple[int, int]
) -> tuple[pycolmap.Camera, int]:
    focal = photo.focal or _GUESSED_FOCAL * max(size)
    camera = pycolmap.Camera.create_from_model_name(0, "SIMPLE_RADIAL", focal, *size)
    camera.has_prior_focal_length = photo.focal is not None
    camera.camera_id = database.write_camera(camera)
    rig = pycolmap.Rig()
    rig.add_ref_sensor(camera.sensor_id)
    return camera, database.write_rig(rig)
