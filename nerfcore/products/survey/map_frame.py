"""From a model's frame to the products' coordinate system."""

from pathlib import Path

import numpy as np
from pyproj import CRS, Transformer

from nerfcore.capture.georeference.finding import require_place
from nerfcore.config.crs import (
    crs_name,
    height_unit,
    horizontal,
    products_crs,
    require_same_heights,
    utm_zone,
    vertical,
)
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.similarity import transformed
from nerfcore.store.records import Record

_HEIGHTS = {
    "gps": "the photos' GPS altitude, which EXIF takes to be above mean sea level",
    "control points": "that of the control points' heights",
    "none": "none: nothing gave the scene's height, so only differences have a meaning",
}


class MapFrame:
    """Heights keep the datum that they were given in, and take the unit of `crs`."""

    def __init__(self, frame: Record, wanted: str | None, where: Path) -> None:
        """`frame` is the scene's frame.json, and `wanted` its key `crs`."""
        require_place(frame, where)
        origin, given = frame["origin"], CRS(frame["crs"]) if "crs" in frame else None
        if wanted:
            self.crs = products_crs(wanted, where)
            require_same_heights(self.crs, given, where)
        elif given and given.is_projected:
            self.crs = given
        else:
            zone = int((origin["longitude"] + 180) // 6 % 60) + 1
            self.crs = CRS(utm_zone(zone, origin["latitude"] >= 0))
        datum, heights = given and vertical(given), frame.get("heights", "gps")
        self.datum = crs_name(datum) if datum and heights == "control points" else _HEIGHTS[heights]
        self.height_unit, self._height_metres = (
            self.crs.axis_info[-1].unit_name,
            height_unit(self.crs),
        )
        self.unit_metres = height_unit(horizontal(self.crs))
        if not ((own := vertical(self.crs)) and own.to_epsg()):  # GeoTIFF could not hold it
            self.crs = horizontal(self.crs)
        self._to_earth = np.array(frame["from_sparse"])
        self.metres = float(np.linalg.norm(self._to_earth[0, :3]))  # in a unit of the model
        self._to_degrees = Transformer.from_crs("EPSG:4978", "EPSG:4979", always_xy=True)
        self._to_map = Transformer.from_crs("EPSG:4326", horizontal(self.crs), always_xy=True)
        area = self.crs.area_of_use
        self.is_outside = area is not None and not (
            area.south - 1 <= origin["latitude"] <= area.north + 1
            and (origin["longitude"] - area.west + 1) % 360 <= (area.east - area.west) % 360.001 + 2
        )
        if not np.isfinite(self._to_map.transform(origin["longitude"], origin["latitude"])).all():
            raise InputError(where, f"lies outside {self.crs.name}", "Name another `crs`")

    def to_map(self, points: Float64) -> Float64:
        x, y, z = transformed(self._to_earth, points).T
        longitude, latitude, heights = self._to_degrees.transform(x, y, z)
        x, y = self._to_map.transform(longitude, latitude)
        return np.column_stack([x, y, heights / self._height_metres])

    def linearised(self, point: Float64) -> Float64:
        """(3, 4): the affine map that equals `to_map` near this point of the model."""
        step = 10 / self.metres
        ahead, behind = (self.to_map(point + sign * step * np.eye(3)) for sign in (1, -1))
        linear = (ahead - behind).T / (2 * step)
        return np.column_stack([linear, self.to_map(point[None])[0] - linear @ point])
