"""A COLMAP model read and written piece by piece. pycolmap takes 400 bytes or more a point."""

import codecs
import os
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from nerfcore.errors import InputError
from nerfcore.formats.colmap import pycolmap, read_model, write_model
from nerfcore.store.atomic import atomic_path, explained_write_errors

# The records of images.bin and points3D.bin.
KEYPOINT = np.dtype([("xy", "<f8", 2), ("point", "<i8")])
POINT = np.dtype(
    [("id", "<i8"), ("xyz", "<f8", 3), ("color", "u1", 3), ("error", "<f8"), ("length", "<i8")]
)
ELEMENT = np.dtype([("image", "<u4"), ("keypoint", "<u4")])  # of a track
NO_POINT = -1  # of a keypoint

_COUNT = struct.Struct("<Q")
_IMAGE_BYTES = 64  # before its name
_BATCH = 8192  # points
_FURTHEST = 1e18  # as float32 too, and squared


@dataclass(frozen=True)
class Points:
    records: NDArray[np.void]  # of POINT
    tracks: NDArray[np.void]  # of ELEMENT, one track after the other

    @property
    def is_finite(self) -> NDArray[np.bool_]:
        return np.asarray((abs(self.records["xyz"]) < _FURTHEST).all(axis=1))


@dataclass(frozen=True)
class _Image:
    header: bytes  # its record, up to the keypoints
    offset: int  # of those


class ModelFiles:
    """A binary or text model on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        needed = (folder / f"{stem}.bin" for stem in ("cameras", "images", "points3D"))
        self._is_binary = all(path.is_file() for path in needed)

    def poses(self) -> pycolmap.Reconstruction:
        """The model without keypoints or points. COLMAP reads it, and so composes rigs' poses."""
        headers = [image.header for image in self._images.values()]
        with tempfile.TemporaryDirectory() as name, explained_write_errors(scratch := Path(name)):
            for source in map(self._path, ("cameras", "rigs", "frames")):
                if source.is_file():
                    with self._opened(source.stem) as file:
                        content = file.read()
                    (scratch / source.name).write_bytes(content)
            if self._is_binary:
                none = _COUNT.pack(0)
                images = _COUNT.pack(len(headers)) + b"".join(line + none for line in headers)
            else:
                none, images = b"", b"".join(line + b"\n\n" for line in headers)
            (scratch / self._path("images").name).write_bytes(images)
            (scratch / self._path("points3D").name).write_bytes(none)
            try:
                return read_model(scratch)
            except InputError as error:
                cause = error.cause.replace(name, str(self.folder))
                raise InputError(self.folder, cause, error.cure) from error

    def keypoints(self, image_id: int) -> NDArray[np.void]:
        """Of KEYPOINT."""
        offset = self._images[image_id].offset
        with self._opened("images") as file:
            file.seek(offset)
            if self._is_binary:
                return np.fromfile(file, KEYPOINT, _read_count(file))
            words = file.readline().split()
            keypoints = np.empty(len(words) // 3, KEYPOINT)
            keypoints["xy"].T[:] = list(map(float, words[::3])), list(map(float, words[1::3]))
            keypoints["point"] = list(map(int, words[2::3]))
            return keypoints

    def points(self) -> Iterator[Points]:
        """Some thousands at a time, in the file's order."""
        with self._opened("points3D") as file:
            yield from _binary_points(file) if self._is_binary else _text_points(file)

    def point_cloud(self) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """The finite positions and their colours, in the order of their ids."""
        # Arrays that are joined from batches would take twice the memory.
        ids, positions, colors = bytearray(), bytearray(), bytearray()
        for batch in self.points():
            records = batch.records[batch.is_finite]
            ids += records["id"].tobytes()
            positions += records["xyz"].tobytes()
            colors += records["color"].tobytes()
        numbers = np.frombuffer(ids, "<u8")
        order = slice(None) if (numbers[1:] > numbers[:-1]).all() else numbers.argsort()
        return (
            np.frombuffer(positions, "<f8").reshape(-1, 3)[order],
            np.frombuffer(colors, np.uint8).reshape(-1, 3)[order],
        )

    @cached_property
    def _images(self) -> dict[int, _Image]:
        with self._opened("images") as file:
            listed = list(_binary_images(file) if self._is_binary else _text_images(file))
            if len(images := dict(listed)) < len(listed):
                raise ValueError("two images have one id")
            return images

    def _path(self, stem: str) -> Path:
        return self.folder / f"{stem}.{'bin' if self._is_binary else 'txt'}"

    @contextmanager
    def _opened(self, stem: str) -> Iterator[BinaryIO]:
        path = self._path(stem)
        try:
            with path.open("rb") as file:
                yield file
        except (OSError, ValueError, OverflowError, struct.error) as error:
            detail = error.strerror if isinstance(error, OSError) else error
            raise InputError(
                self.folder,
                f"is not a whole COLMAP model ({path.name} is cut short or damaged: {detail})",
                "Export it again, or make the poses again",
            ) from error


def write_in_pieces(
    destination: Path,
    poses: pycolmap.Reconstruction,
    keypoints: Callable[[int], NDArray[np.void]],
    points: Iterable[Points],
) -> None:
    """Write a binary model. `keypoints` takes an image's id, and is called after the last point."""
    with atomic_path(destination) as folder:
        write_model(poses, folder)
        images = ModelFiles(folder)._images
        with (folder / "points3D.bin").open("wb") as file:
            file.seek(_COUNT.size)
            count = sum(_write_points(file, batch) for batch in points)
            file.seek(0)
            file.write(_COUNT.pack(count))
        with (folder / "images.bin").open("wb") as file:
            file.write(_COUNT.pack(len(images)))
            for image_id, image in images.items():
                own = keypoints(image_id)
                file.write(image.header + _COUNT.pack(len(own)) + own.tobytes())


def _write_points(file: BinaryIO, points: Points) -> int:
    records, tracks = points.records.tobytes(), points.tracks.tobytes()
    start, size = 0, POINT.itemsize
    for number, end in enumerate((ELEMENT.itemsize * points.records["length"].cumsum()).tolist()):
        file.write(records[number * size : (number + 1) * size] + tracks[start:end])
        start = end
    return len(points.records)


def _read_count(file: BinaryIO) -> int:
    count: int = _COUNT.unpack(file.read(_COUNT.size))[0]
    return count


def _binary_images(file: BinaryIO) -> Iterator[tuple[int, _Image]]:
    size = os.fstat(file.fileno()).st_size
    for _ in range(_read_count(file)):
        header = file.read(_IMAGE_BYTES)
        while (letter := file.read(1)) not in (b"\0", b""):
            header += letter
        offset = file.tell()
        if (end := offset + _COUNT.size + KEYPOINT.itemsize * _read_count(file)) > size:
            raise ValueError("keypoints run past its end")
        file.seek(end)
        yield int.from_bytes(header[:4], "little"), _Image(header + letter, offset)


def _binary_points(file: BinaryIO) -> Iterator[Points]:
    count, size = _read_count(file), os.fstat(file.fileno()).st_size
    for first in range(0, count, _BATCH):
        records, tracks = [], []
        for _ in range(min(_BATCH, count - first)):
            records.append(record := file.read(POINT.itemsize))
            wanted = ELEMENT.itemsize * _COUNT.unpack(record[POINT.itemsize - _COUNT.size :])[0]
            tracks.append(track := file.read(min(wanted, size)))
            if len(track) < wanted:
                raise ValueError("a track runs past its end")
        yield Points(
            np.frombuffer(b"".join(records), POINT), np.frombuffer(b"".join(tracks), ELEMENT)
        )


def _text_lines(file: BinaryIO) -> Iterator[bytes]:
    """Those that are neither blank nor a comment."""
    lines = (line.removeprefix(codecs.BOM_UTF8).strip() for line in iter(file.readline, b""))
    return (line for line in lines if line and not line.startswith(b"#"))


def _text_images(file: BinaryIO) -> Iterator[tuple[int, _Image]]:
    for line in _text_lines(file):
        image_id, offset = int(line.split()[0]), file.tell()
        if len(file.readline().split()) % 3:
            raise ValueError(f"image {image_id} lacks its line of points, even if empty")
        yield image_id, _Image(line, offset)


def _text_points(file: BinaryIO) -> Iterator[Points]:
    lines = _text_lines(file)
    while batch := list(islice(lines, _BATCH)):
        records, tracks = [], list[int]()
        for line in batch:
            point_id, x, y, z, red, green, blue, error, *track = line.split()
            if len(track) % 2:
                raise ValueError(f"the track of point {int(point_id)} is not in pairs")
            xyz, color = (float(x), float(y), float(z)), (int(red), int(green), int(blue))
            records.append((int(point_id), xyz, color, float(error), len(track) // 2))
            tracks += map(int, track)
        yield Points(np.array(records, POINT), np.array(tracks, "<u4").view(ELEMENT))
