"""Writing a cache."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from nerfcore.cache.format import (
    BAND_ROWS,
    CACHE,
    INDEX_NAME,
    Bytes,
    band_checksums,
    group_name,
    shard_name,
)
from nerfcore.config.folders import SceneFolder
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Record, digest, file_digest

SHARD_BYTES = 128 << 20


@dataclass(frozen=True)
class Picture:
    """A view on its way in. geometry/view.py gives the shapes."""

    name: str
    camera: Camera
    held_out: bool
    pixels: Bytes
    valid: Bytes | None


def write_cache(
    scene: SceneFolder,
    pictures: Iterable[Picture],
    points: Float64,
    colors: Bytes,
    protocol: Record,
    shard_bytes: int = SHARD_BYTES,
) -> None:
    """Take the pictures one at a time, so that memory holds one shard and no more."""
    with atomic_path(scene.cache) as folder:
        folder.mkdir()
        rows: list[Record] = []
        remaining, shard = iter(pictures), 0
        picture = next(remaining, None)
        while picture is not None:
            with _new_file(folder / shard_name(shard)) as file:
                held = 0
                while picture is not None and held < shard_bytes:
                    _write_picture(file.create_group(group_name(len(rows))), picture)
                    rows.append(_index_row(picture, shard))
                    held += picture.pixels.nbytes
                    picture = next(remaining, None)
            shard += 1

        columns = {key: [row[key] for row in rows] for key in rows[0]}
        with _new_file(folder / INDEX_NAME) as file:
            file["checksums"] = np.concatenate(columns.pop("checksums")).astype(np.uint32)
            for key, values in columns.items():
                file[key] = values
            file["points"], file["colors"] = points, colors
        # Of the contents rather than the files, so that rebuilding a cache keeps checkpoints good.
        contents = [{key: row[key] for key in row.keys() - {"shard"}} for row in rows]
        cloud = hashlib.sha256(points.tobytes() + colors.tobytes())
        manifest = {
            "digest": digest([contents, cloud.hexdigest()]),
            "index_sha256": file_digest(folder / INDEX_NAME),
            "shards": [shard_name(number) for number in range(shard)],
            "views": len(rows),
            "held_out": [row["name"] for row in rows if row["held_out"]],
            "protocol": protocol,
        }
        CACHE.write(folder / scene.manifest.name, manifest)


@contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    # Built in memory: HDF5 does not recover from a write that fails, as on a full disk.
    memory = io.BytesIO()
    with h5py.File(memory, "w", libver=("v110", "v110")) as file:
        file.attrs.update(CACHE.tagged({}))
        yield file
    path.write_bytes(memory.getbuffer())


def _write_picture(group: h5py.Group, picture: Picture) -> None:
    height, width, channels = picture.pixels.shape
    band = min(BAND_ROWS, height)
    group.create_dataset("pixels", data=picture.pixels, chunks=(band, width, channels))
    if picture.valid is not None:
        group.create_dataset("valid", data=picture.valid, chunks=(band, width), compression="gzip")


def _index_row(picture: Picture, shard: int) -> Record:
    camera, valid = picture.camera, picture.valid
    return {
        "name": picture.name,
        "shard": shard,
        "held_out": picture.held_out,
        "size": [camera.width, camera.height],
        "channels": picture.pixels.shape[2],
        "intrinsics": [camera.fx, camera.fy, camera.cx, camera.cy],
        "rotation": camera.rotation.tolist(),
        "translation": camera.translation.tolist(),
        "valid_count": camera.width * camera.height if valid is None else int((valid > 0).sum()),
        "checksums": band_checksums(picture.pixels, valid),
    } | ({} if camera.time is None else {"time": camera.time})
