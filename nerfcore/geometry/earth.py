"""The WGS84 ellipsoid. A place is its latitude and longitude in degrees, and its height in metres.

A height is taken as it is given, whatever its datum. Over one site, that only moves the model
along the vertical, and `places_of` gives the same heights back.
"""

from collections.abc import Sequence

import numpy as np

from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.camera import Float64

Place = tuple[float, float, float]

_WGS84 = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)


def earth_centred(places: Sequence[Place]) -> Float64:
    return np.asarray(_WGS84.ellipsoid_to_ecef(np.array(places)))


def places_of(points: Float64) -> Float64:
    """(N, 3), of Earth-centred points."""
    return np.asarray(_WGS84.ecef_to_ellipsoid(points))


def from_local(origin: Place) -> Float64:
    """(4, 4), from metres east, north and up of the origin to Earth-centred coordinates."""
    latitude, longitude = np.radians(origin[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([*np.cos(latitude) * np.array([east[1], -east[0]]), np.sin(latitude)])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([east, np.cross(up, east), up, earth_centred([origin])[0]])
    return matrix


def local_coordinates(places: Sequence[Place]) -> tuple[Float64, Place]:
    """Metres east, north and up from the middle place, and that place."""
    points = earth_centred(places)
    middle = np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()
    return (points - points[middle]) @ from_local(places[middle])[:3, :3], places[middle]
