"""Writing a cache."""

import hashlib
import io
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from nerfcore.cache.format import (
    BAND_ROWS,
    INDEX_NAME,
    Bytes,
    band_checksums,
    group_name,
    shard_name,
)
from nerfcore.config.folders import SceneFolder
from nerfcore.config.parts import Part
from nerfcore.geometry.bounds import scene_bounds
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.coverage import measure_coverage
from nerfcore.geometry.region import Region
from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Format, Record, digest, file_digest
from nerfcore.store.results import CACHE

SHARD_BYTES = 128 << 20
_PART = Format("cache part", 1, "cache")


@dataclass(frozen=True)
class ViewData:
    """A view to be cached. geometry/view.py gives the shapes."""

    name: str
    camera: Camera
    held_out: bool
    pixels: Bytes
    valid: Bytes | None


def write_cache(
    scene: SceneFolder,
    views: Iterable[ViewData],
    points: Float64,
    colors: Bytes,
    protocol: Record,
    shard_bytes: int = SHARD_BYTES,
) -> None:
    with atomic_path(scene.cache) as folder:
        folder.mkdir()
        _write_index(
            folder, _write_shards(folder, views, 0, 0, shard_bytes), points, colors, protocol
        )


def write_part(scene: SceneFolder, part: Part, views: Iterable[ViewData], first_view: int) -> None:
    with atomic_path(scene.part("cache", str(part))) as folder:
        folder.mkdir()
        # A shard holds a view at least, so the parts' numbers cannot meet.
        rows = _write_shards(folder, views, first_view, first_view, SHARD_BYTES)
        _PART.write(folder / "rows.json", {"rows": rows})


def gather_parts(
    scene: SceneFolder, parts: int, points: Float64, colors: Bytes, protocol: Record
) -> None:
    """Join the parts into the cache. They are left whole, in case this fails."""
    rows: list[Record] = []
    with atomic_path(scene.cache) as folder:
        folder.mkdir()
        for source in (scene.part("cache", str(part)) for part in Part.all(parts)):
            rows += _PART.read(source / "rows.json")["rows"]
            for shard in source.glob("shard-*.h5"):
                try:
                    (folder / shard.name).hardlink_to(shard)
                except OSError:
                    shutil.copyfile(shard, folder / shard.name)
        _write_index(folder, rows, points, colors, protocol)


def rewrite_shard(
    scene: SceneFolder, shard: int, views: Iterable[ViewData], first_view: int
) -> None:
    with atomic_path(scene.cache / shard_name(shard)) as partial, _new_file(partial) as file:
        for number, view in enumerate(views, first_view):
            _write_view(file.create_group(group_name(number)), view)


def _write_shards(
    folder: Path, views: Iterable[ViewData], first_view: int, shard: int, shard_bytes: int
) -> list[Record]:
    """Write shards from these numbers on, holding one in memory, and return the index's rows."""
    rows: list[Record] = []
    remaining = iter(views)
    view = next(remaining, None)
    while view is not None:
        with _new_file(folder / shard_name(shard)) as file:
            held = 0
            while view is not None and held < shard_bytes:
                _write_view(file.create_group(group_name(first_view + len(rows))), view)
                rows.append(_index_row(view, shard))
                held += view.pixels.nbytes
                view = next(remaining, None)
        shard += 1
    return rows


def _write_index(
    folder: Path, rows: list[Record], points: Float64, colors: Bytes, protocol: Record
) -> None:
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    with _new_file(folder / INDEX_NAME) as file:
        file["checksums"] = np.concatenate(columns.pop("checksums")).astype(np.uint32)
        for key, values in columns.items():
            file[key] = values
        file["points"], file["colors"] = points, colors
    # Of the contents rather than the files, so that rebuilding a cache keeps checkpoints good.
    contents = [{key: row[key] for key in row.keys() - {"shard"}} for row in rows]
    cloud = hashlib.sha256()
    for array in (points, colors):
        cloud.update(np.ravel(array).data)
    manifest = {
        "digest": digest([contents, cloud.hexdigest()]),
        "index_sha256": file_digest(folder / INDEX_NAME),
        "shards": [shard_name(number) for number in sorted(set(columns["shard"]))],
        "views": len(rows),
        "held_out": [row["name"] for row in rows if row["held_out"]],
        "protocol": protocol,
    }
    if training := [row for row in rows if not row["held_out"]]:
        manifest["coverage"] = _coverage(training, points, 4 in columns["channels"])
    CACHE.write(folder / SceneFolder(folder).manifest.name, manifest)


def _coverage(rows: list[Record], points: Float64, cut_out: bool) -> Record:
    """The training views' coverage, so that a study is planned without opening the index."""
    cameras = []
    for row in rows:
        (width, height), (fx, fy, cx, cy) = row["size"], row["intrinsics"]
        pose = np.array(row["rotation"]), np.array(row["translation"])
        cameras.append(Camera(width, height, fx, fy, cx, cy, *pose))
    bounds = scene_bounds(cameras, points)
    cameras = [replace(camera, near=bounds.near) for camera in cameras]
    return asdict(measure_coverage(cameras, points, bounds, cut_out, Region()))


@contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    # Built in memory: HDF5 does not recover from a write that fails, as on a full disk.
    memory = io.BytesIO()
    with h5py.File(memory, "w", libver=("v110", "v110")) as file:
        file.attrs.update(CACHE.tagged({}))
        yield file
    path.write_bytes(memory.getbuffer())
    memory.close()  # now, as h5py's objects may keep it alive


def _write_view(group: h5py.Group, view: ViewData) -> None:
    height, width, channels = view.pixels.shape
    band = min(BAND_ROWS, height)
    group.create_dataset("pixels", data=view.pixels, chunks=(band, width, channels))
    if view.valid is not None:
        group.create_dataset("valid", data=view.valid, chunks=(band, width), compression="gzip")


def _index_row(view: ViewData, shard: int) -> Record:
    camera, valid = view.camera, view.valid
    return {
        "name": view.name,
        "shard": shard,
        "held_out": view.held_out,
        "size": [camera.width, camera.height],
        "channels": view.pixels.shape[2],
        "intrinsics": [camera.fx, camera.fy, camera.cx, camera.cy],
        "rotation": camera.rotation.tolist(),
        "translation": camera.translation.tolist(),
        "valid_count": camera.width * camera.height if valid is None else int((valid > 0).sum()),
        "checksums": band_checksums(view.pixels, valid),
    } | ({} if camera.time is None else {"time": camera.time})
