"""Coloured points as compressed LAS 1.4, written a part at a time."""

from collections.abc import Iterable
from pathlib import Path

import laspy
import numpy as np
from numpy.typing import NDArray
from pyproj import CRS

from nerfcore.formats.point_cloud import Points
from nerfcore.store.atomic import atomic_path

_WITH_RGB = 7
_STEP = 0.001  # of the coordinates, which then reach 2,000 km from the offset


def write_laz(
    path: Path, parts: Iterable[Points], crs: CRS, middle: NDArray[np.float64], note: str
) -> int:
    """`note` says what the heights are. Returns the number of points."""
    header = laspy.LasHeader(version="1.4", point_format=_WITH_RGB)
    header.scales, header.offsets = np.full(3, _STEP), middle.round()
    header.generating_software = "nerfcore"
    # LAS 1.4 asks for the first version of WKT.
    wkt = crs.to_wkt("WKT1_GDAL") or crs.to_wkt()
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    header.vlrs.append(laspy.VLR("LASF_Spec", 3, "Vertical datum", note.encode() + b"\0"))
    header.global_encoding.wkt, count = True, 0
    with atomic_path(path) as partial, partial.open("w+b") as stream:
        options = {"laz_backend": laspy.LazBackend.Lazrs, "do_compress": True, "closefd": False}
        with laspy.LasWriter(stream, header, **options) as file:
            for positions, colors in parts:
                points = laspy.ScaleAwarePointRecord.zeros(len(positions), header=header)
                points.x, points.y, points.z = positions.T
                points.red, points.green, points.blue = colors.T.astype(np.uint16) * 257
                points.return_number[:] = points.number_of_returns[:] = 1
                file.write_points(points)
                count += len(positions)
    return count
