"""What the job of a part leaves for the join: its models, each in a frame of its own."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nerfcore.capture.sfm.bundle import OBSERVATION, Cameras, Tracks
from nerfcore.capture.sfm.graph import Indices
from nerfcore.capture.sfm.runtime import photo_index
from nerfcore.config.folders import SceneFolder
from nerfcore.config.parts import Part
from nerfcore.errors import InputError
from nerfcore.formats.colmap import posed_images, pycolmap
from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Format, Record

MAPPED_PART = Format("mapped-part", 1, "map --part")


@dataclass(frozen=True)
class Submodel:
    photos: Indices  # in the scene, ascending. The cameras and observations go by rows of this
    cameras: Cameras
    tracks: Tracks

    @classmethod
    def of(cls, model: pycolmap.Reconstruction, photos: Indices) -> Self:
        """`photos` are those of the database that it was mapped from."""
        images, ids = posed_images(model), np.array(sorted(model.point3D_ids()), np.int64)
        observations = []
        for row, image in enumerate(images):
            seen = image.get_observation_points2D()
            own = np.empty(len(seen), OBSERVATION)
            own["point"] = np.searchsorted(ids, [point.point3D_id for point in seen])
            own["photo"], own["feature"] = row, image.get_observation_point2D_idxs()
            own["xy"] = np.reshape([point.xy for point in seen], (-1, 2))
            observations.append(own)
        cameras = Cameras(
            np.array([image.cam_from_world().rotation.matrix() for image in images]),
            np.array([image.projection_center() for image in images]),
            np.array([image.camera.params for image in images]),
        )
        points = [model.point3D(point_id) for point_id in ids.tolist()]
        tracks = Tracks.of(
            np.reshape([point.xyz for point in points], (-1, 3)),
            np.array([point.color for point in points], np.uint8).reshape(-1, 3),
            np.concatenate(observations),
        )
        return cls(photos[[photo_index(image.name) for image in images]], cameras, tracks)


@dataclass(frozen=True)
class StoredSubmodel:
    """One that is read when it is needed, as only a few may be in memory at once."""

    part: int
    is_fragment: bool  # not the largest of its part
    photos: Indices
    points: int
    path: Path

    @property
    def name(self) -> str:
        return f"fragment {self.path.stem} of " * self.is_fragment + f"part {self.part}"

    def read(self) -> Submodel:
        try:
            with np.load(self.path) as arrays:
                cameras = Cameras(*(arrays[name] for name in Cameras.__annotations__))
                tracks = Tracks(*(arrays[name] for name in Tracks.__annotations__))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise MAPPED_PART.damaged(self.path.parent, str(error)) from error
        return Submodel(self.photos, cameras, tracks)


def write_part(
    scene: SceneFolder,
    part: Part,
    given: list[int],
    models: Sequence[Submodel],
    attempts: list[Record],
) -> None:
    with atomic_path(scene.part("map", str(part))) as folder:
        folder.mkdir()
        for number, model in enumerate(models):
            np.savez(folder / f"{number}.npz", **vars(model.cameras), **vars(model.tracks))
        listed = [{"photos": m.photos.tolist(), "points": len(m.tracks.positions)} for m in models]
        content = {"photos": given, "models": listed, "attempts": attempts}
        MAPPED_PART.write(folder / "part.json", content)


@dataclass(frozen=True)
class MappedPart:
    number: int
    photos: list[int]  # that it was given
    models: list[StoredSubmodel]  # the largest first
    attempts: list[Record]

    @classmethod
    def read(cls, scene: SceneFolder, part: Part, photos: list[int]) -> Self:
        folder = scene.part("map", str(part))
        record = MAPPED_PART.read(folder / "part.json")
        if record["photos"] != photos:
            raise InputError(
                folder, "was mapped from another cut", f"Run `nerfcore map --part={part}` again"
            )
        models = [
            StoredSubmodel(
                part.number, n > 0, np.array(m["photos"]), m["points"], folder / f"{n}.npz"
            )
            for n, m in enumerate(record["models"])
        ]
        return cls(part.number, photos, models, record["attempts"])
