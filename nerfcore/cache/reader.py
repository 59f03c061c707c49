"""Reading a cache."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from nerfcore.cache.format import (
    BAND_ROWS,
    INDEX_NAME,
    Bytes,
    band_checksums,
    group_name,
    shard_name,
)
from nerfcore.config.budget import Coverage
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.geometry.bounds import scene_bounds
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.region import Region
from nerfcore.geometry.view import View
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import CACHE

_OPEN_FILES = 128


class Cache:
    """A scene's cameras, split and points, and its views on demand. Views are numbered by name."""

    def __init__(self, scene: SceneFolder) -> None:
        self._scene = scene
        # Opening takes far longer than reading a band.
        self._shard = lru_cache(_OPEN_FILES)(lambda path: _open(self.nearest_copy(path)))
        self.nearest_copy: Callable[[Path], Path] = lambda path: path
        self._datasets = lru_cache(_OPEN_FILES)(self._open_datasets)
        manifest = CACHE.read(scene.manifest)
        self.digest: str = manifest["digest"]
        self.protocol: Record = manifest["protocol"]
        self._index = index = self._read_index(manifest["index_sha256"])

        self.names: list[str] = [name.decode() for name in index["name"]]
        self.training: list[int] = np.flatnonzero(~index["held_out"]).tolist()
        self.epoch = self.training  # the views of one pass, in which some may come twice
        self.region = Region()
        self.stride = 1  # training takes one pixel of each square of so many a side
        self.segment: Record | None = None  # which job of `strategy: segments` it serves
        self.coarse: Record | None = None  # the record of the coarse stage that it starts from
        self.held_out: list[int] = np.flatnonzero(index["held_out"]).tolist()
        self.points: Float64 = index["points"]
        self.colors: Bytes = index["colors"]
        self.has_alpha = bool((index["channels"] == 4).any())
        self.has_times = "time" in index
        cameras = [self._camera(view) for view in range(len(self.names))]
        self.bounds = scene_bounds([cameras[view] for view in self.training], self.points)
        self.cameras = [replace(camera, near=self.bounds.near) for camera in cameras]
        self._first_band = np.cumsum([0, *(-(-index["size"][:, 1] // BAND_ROWS))])

    def budgeted(self, coverage: Coverage) -> Coverage:
        """What the job's budget goes by, given the coverage of its views."""
        return coverage

    def shards(self) -> dict[int, list[int]]:
        """The views of each shard, by its number."""
        numbers = self._index["shard"]
        return {int(n): np.flatnonzero(numbers == n).tolist() for n in np.unique(numbers)}

    def is_masked(self, view: int) -> bool:
        """Whether some of the view's pixels must be ignored."""
        return bool(self._index["valid_count"][view] < self._index["size"][view].prod())

    def view_bytes(self, view: int) -> int:
        width, height = self._index["size"][view]
        return int(width * height * (self._index["channels"][view] + self.is_masked(view)))

    def read(self, view: int, rows: range | None = None) -> View:
        """The view, or these rows of it. Only their bands are read from the disk."""
        camera = self.cameras[view]
        rows = range(camera.height) if rows is None else rows
        bands = range(rows.start // BAND_ROWS, -(-rows.stop // BAND_ROWS))
        stored = slice(bands.start * BAND_ROWS, bands.stop * BAND_ROWS)
        path = self._scene.cache / shard_name(self._index["shard"][view])
        try:
            all_pixels, all_valid = self._datasets(path, view)
            pixels, valid = all_pixels[stored], None if all_valid is None else all_valid[stored]
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise self._invalidate(path, error) from error
        expected = self._index["checksums"][self._first_band[view] :][bands.start : bands.stop]
        if band_checksums(pixels, valid) != expected.tolist():
            raise self._invalidate(path, ValueError(f"{self.names[view]} fails its checksum"))

        wanted = slice(rows.start - stored.start, rows.stop - stored.start)
        return View(
            self.names[view],
            camera,
            torch.from_numpy(pixels[wanted]),
            None if valid is None else torch.from_numpy(valid[wanted]),
            int(self._index["valid_count"][view]),
        )

    def _open_datasets(self, path: Path, view: int) -> tuple[Any, Any]:
        group = self._shard(path)[group_name(view)]
        return group["pixels"], group.get("valid")

    def _camera(self, view: int) -> Camera:
        width, height = self._index["size"][view].tolist()
        fx, fy, cx, cy = self._index["intrinsics"][view].tolist()
        pose = self._index["rotation"][view], self._index["translation"][view]
        time = float(self._index["time"][view]) if self.has_times else None
        return Camera(width, height, fx, fy, cx, cy, *pose, time=time)

    def _read_index(self, sha256: str) -> Record:
        path = self._scene.cache / INDEX_NAME
        try:
            if file_digest(path) != sha256:
                raise OSError("it fails its checksum")
            with _open(path) as file:
                return {name: dataset[()] for name, dataset in file.items()}
        except OSError as error:
            raise self._invalidate(path, error) from error

    def _invalidate(self, path: Path, error: Exception) -> InputError:
        if isinstance(error, PermissionError):
            return InputError(path, "may not be read", "Change its permissions")
        with suppress(OSError):
            self._scene.damage.touch()
        detail = "it is missing" if isinstance(error, FileNotFoundError) else str(error)
        return InputError(
            path,
            f"this part of the cache is damaged ({detail})",
            "Run the study again, or `nerfcore repair`, to rebuild it",
        )


def _open(path: Path) -> h5py.File:
    # A cache never changes in place, and many cluster filesystems refuse HDF5's locks.
    return h5py.File(path, "r", locking=False, rdcc_nbytes=0)
