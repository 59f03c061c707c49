"""A made-up aerial survey of any number of views. Ten times the views cover ten times the area.

    python benchmarks/survey.py FOLDER VIEWS [--no-gps] [--no-model] [--width PIXELS]

It writes images/, and a COLMAP model of the true poses in sparse/0/: in metres, with x east,
y north and z up.
"""

import argparse
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

Floats = NDArray[np.float64]

WIDTH = 96  # pixels: about the least in which SIFT finds enough
POINTS_PER_VIEW = 200
ALTITUDE, STRIDE, RELIEF = 80.0, 30.0, 12.0  # metres. Neighbours overlap by 60 to 70%
_MARGIN = 100.0  # metres of ground around the cameras, more than any of them sees
_FOCAL_MM, _FILM_DIAGONAL_MM = 28, math.hypot(36, 24)
_TILT_DEGREES, _DRIFT, _GPS_ERROR = 4.0, 2.0, 0.5  # standard deviations; the last two in metres
_LATITUDE, _LONGITUDE, _METRES_PER_DEGREE = 45.0, 10.0, (111_132.0, 78_847.0)
_TEXELS_PER_METRE = 2
_GRAINS = {2.0: 1.0, 4.0: 0.7, 10.0: 0.5, 40.0: 0.5}  # the texture's sizes in metres, and weights
_WARP_CELL = 4  # pixels between the rays that are traced; the ground is smooth between them


@dataclass(frozen=True)
class Flight:
    width: int
    rotations: Floats  # (views, 3, 3), world to camera
    centers: Floats

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.width * 3 // 4

    @property
    def focal(self) -> float:
        return _FOCAL_MM / _FILM_DIAGONAL_MM * math.hypot(*self.size)


def photo_name(view: int) -> str:
    return f"{view:06d}.jpg"


def ground_height(x: Floats, y: Floats) -> Floats:
    hills = np.sin(x / 23 + 1.3 * np.sin(y / 71)) * np.cos(y / 19 + 1.1 * np.sin(x / 59))
    return np.asarray(RELIEF * (0.7 * hills + 0.3 * np.sin((x + 0.6 * y) / 13)))


def plan_flight(views: int, width: int = WIDTH) -> Flight:
    """Back and forth over a square, looking nearly straight down."""
    random, side = np.random.default_rng(0), math.isqrt(views - 1) + 1
    line, place = np.divmod(np.arange(views), side)
    place = np.where(line % 2, side - 1 - place, place)
    centers = np.column_stack([STRIDE * place, STRIDE * line, np.full(views, ALTITUDE)])
    tilts = Rotation.from_rotvec(random.normal(0, _TILT_DEGREES, (views, 3)), degrees=True)
    rotations = tilts.as_matrix() @ np.diag([1.0, -1.0, -1.0])
    return Flight(width, rotations, centers + random.normal(0, _DRIFT, (views, 3)))


def write_survey(
    folder: Path, views: int, gps: bool = True, model: bool = True, width: int = WIDTH
) -> Flight:
    flight, random = plan_flight(views, width), np.random.default_rng(1)
    texture = _texture(flight.centers[:, :2].max() + 2 * _MARGIN, random)
    fixes = flight.centers + random.normal(0, _GPS_ERROR, (views, 3))
    (folder / "images").mkdir(parents=True)
    for view in range(views):
        photo = Image.fromarray(_colors(texture, *_ground_in_view(flight, view)))
        tags = _tags(fixes[view] if gps else None)
        photo.save(folder / "images" / photo_name(view), quality=92, exif=tags)
    if model:
        _write_model(folder / "sparse/0", flight, texture, random)
    return flight


def _texture(metres: float, random: np.random.Generator) -> NDArray[np.uint8]:
    """Noise that never repeats, (3, north, east). Its finer grains are grey, for SIFT."""
    side = math.ceil(metres * _TEXELS_PER_METRE)

    def noise(grain: float) -> NDArray[np.float32]:
        cells = random.standard_normal((math.ceil(metres / grain),) * 2, np.float32)
        return np.asarray(Image.fromarray(cells).resize((side, side), Image.Resampling.BICUBIC))

    grey = sum(weight * noise(grain) for grain, weight in _GRAINS.items())
    planes = (mean + 36 * grey + 16 * noise(25.0) for mean in (125, 130, 105))
    return np.stack([plane.clip(0, 255).astype(np.uint8) for plane in planes])


def _colors(texture: NDArray[np.uint8], x: Floats, y: Floats) -> NDArray[np.uint8]:
    texels = (np.stack([y, x]) + _MARGIN) * _TEXELS_PER_METRE
    return np.stack([map_coordinates(p, texels, order=1, mode="nearest") for p in texture], -1)


def _ground_in_view(flight: Flight, view: int) -> tuple[Floats, Floats]:
    """The x and y that each pixel shows."""
    (width, height), center = flight.size, flight.centers[view]
    # A cell more on each side, so that the interpolation holds up to the edges.
    columns, rows = (
        ((np.arange(-1, side // _WARP_CELL + 2) + 0.5) * _WARP_CELL - side / 2) / flight.focal
        for side in flight.size
    )
    rays = np.stack(np.broadcast_arrays(columns, rows[:, None], 1.0), -1) @ flight.rotations[view]
    slopes, z = rays[..., :2] / rays[..., 2:], np.zeros(rays.shape[:2])
    for _ in range(12):  # it converges, as no slope is steep enough to hide ground
        x, y = np.moveaxis(center[:2] + slopes * (z - center[2])[..., None], -1, 0)
        z += 0.7 * (ground_height(x, y) - z)
    box = 1, 1, 1 + width / _WARP_CELL, 1 + height / _WARP_CELL

    def enlarged(plane: Floats, origin: float) -> Floats:
        image = Image.fromarray((plane - origin).astype(np.float32))
        return np.asarray(image.resize(flight.size, Image.Resampling.BILINEAR, box)) + origin

    return enlarged(x, center[0]), enlarged(y, center[1])


def _tags(fix: Floats | None) -> Image.Exif:
    tags = Image.Exif()
    tags.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = _FOCAL_MM
    if fix is not None:
        latitude, longitude = (_LATITUDE, _LONGITUDE) + fix[[1, 0]] / _METRES_PER_DEGREE
        tags.get_ifd(IFD.GPSInfo).update(
            {
                GPS.GPSLatitudeRef: "N",
                GPS.GPSLatitude: _sexagesimal(latitude),
                GPS.GPSLongitudeRef: "E",
                GPS.GPSLongitude: _sexagesimal(longitude),
                GPS.GPSAltitude: round(float(fix[2]), 3),
            }
        )
    return tags


def _sexagesimal(degrees: float) -> tuple[int, int, float]:
    minutes, seconds = divmod(float(degrees) * 3600, 60)
    return *divmod(int(minutes), 60), round(seconds, 5)


def _write_model(
    folder: Path, flight: Flight, texture: NDArray[np.uint8], random: np.random.Generator
) -> None:
    """In COLMAP's binary format, by hand: pycolmap would take a call for each observation."""
    folder.mkdir(parents=True)
    views, half = len(flight.centers), np.divide(flight.size, 2)
    camera = struct.pack("<QIiQQ4d", 1, 1, 1, *flight.size, flight.focal, flight.focal, *half)
    (folder / "cameras.bin").write_bytes(camera)

    places = np.repeat(flight.centers[:, :2], POINTS_PER_VIEW, axis=0)
    places += random.uniform(-0.7 * STRIDE, 0.7 * STRIDE, places.shape)
    points, tree = np.column_stack([places, ground_height(*places.T)]), KDTree(places)
    seen = []  # for each view, the points that it observes
    with (folder / "images.bin").open("wb") as file:
        file.write(struct.pack("<Q", views))
        for view, (rotation, center) in enumerate(
            zip(flight.rotations, flight.centers, strict=True)
        ):
            near = np.array(tree.query_ball_point(center[:2], ALTITUDE, return_sorted=True))
            local = (points[near] - center) @ rotation.T
            pixels = local[:, :2] / local[:, 2:] * flight.focal
            inside = (abs(pixels) < half).all(axis=1)
            seen.append(near[inside])
            observed = np.empty(inside.sum(), [("pixel", "<f8", 2), ("point", "<u8")])
            observed["pixel"], observed["point"] = pixels[inside] + half, seen[-1] + 1
            quaternion = Rotation.from_matrix(rotation).as_quat(scalar_first=True)
            file.write(struct.pack("<I7dI", view + 1, *quaternion, *-rotation @ center, 1))
            file.write(photo_name(view).encode() + struct.pack("<xQ", len(observed)))
            file.write(observed.tobytes())
    _write_points(folder / "points3D.bin", points, _colors(texture, *places.T), seen)


def _write_points(
    path: Path, points: Floats, colors: NDArray[np.uint8], seen: list[NDArray[np.int64]]
) -> None:
    owners = np.concatenate(seen)
    images = np.repeat(np.arange(len(seen), dtype="<u4") + 1, [len(own) for own in seen])
    keypoints = np.concatenate([np.arange(len(own), dtype="<u4") for own in seen])
    tracks = np.column_stack([images, keypoints])[owners.argsort(kind="stable")]
    ends = np.bincount(owners, minlength=len(points)).cumsum().tolist()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(points)))
        for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            point = *points[number].tolist(), *colors[number].tolist()
            file.write(struct.pack("<Q3d3BdQ", number + 1, *point, 0.0, end - start))
            file.write(tracks[start:end].tobytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("views", type=int)
    parser.add_argument("--no-gps", dest="gps", action="store_false")
    parser.add_argument("--no-model", dest="model", action="store_false")
    parser.add_argument("--width", type=int, default=WIDTH)
    write_survey(**vars(parser.parse_args()))
