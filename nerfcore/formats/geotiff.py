"""Cloud-optimised GeoTIFFs, written a tile at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from nerfcore.errors import InputError
from nerfcore.store.atomic import atomic_path

TILE = 512
NO_HEIGHT = -9999.0
_CACHE_BYTES = 16 << 20


@dataclass(frozen=True)
class Grid:
    """Square pixels, with north up."""

    wkt: str
    west: float
    north: float
    pixel: float
    width: int
    height: int


# The column and the row of its corner; and its pixels, as RGBA in uint8 or heights in float32.
RasterTile = tuple[int, int, NDArray[Any]]


def write_geotiff(
    path: Path, grid: Grid, tiles: Iterable[RasterTile], tags: dict[str, str], unit: str | None
) -> None:
    """Heights have a `unit`, and colours none. Where no tile is given, there is no data."""
    kind: dict[str, Any] = {"count": 4, "dtype": "uint8", "photometric": "RGB", "alpha": "YES"}
    kind = {"count": 1, "dtype": "float32", "nodata": NO_HEIGHT} if unit else kind
    transform = rasterio.Affine(grid.pixel, 0, grid.west, 0, -grid.pixel, grid.north)
    place = {"width": grid.width, "height": grid.height, "crs": grid.wkt, "transform": transform}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "sparse_ok": True}
    # A COG can only be copied from a finished raster.
    plain = path.with_name(f".{path.name}.tiles")
    with (
        atomic_path(path) as partial,
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED="NO"),
    ):
        try:
            with rasterio.open(
                plain, "w", "GTiff", bigtiff="YES", **kind, **place, **layout
            ) as file:
                file.update_tags(**tags)
                if unit:
                    file.units = [unit]
                for column, row, pixels in tiles:
                    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
                    file.write(bands, window=Window(column, row, *bands.shape[:0:-1]))
            options = {"compress": "DEFLATE", "predictor": "YES", "resampling": "AVERAGE"}
            rasterio.shutil.copy(plain, partial, driver="COG", bigtiff="IF_SAFER", **options)
            with rasterio.open(partial) as file:
                if not file.crs:
                    raise InputError(path, "GeoTIFF cannot hold its `crs`", "Name another")
        except (CPLE_BaseError, RasterioError) as error:
            raise InputError(path, f"cannot be written ({error})", "Check the disk") from error
        finally:
            plain.unlink(missing_ok=True)


def read_overview(path: Path, longest_side: int) -> tuple[NDArray[Any], float]:
    """(bands, rows, columns) at no more than this size, and the size of its pixels."""
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), rasterio.open(path) as file:
        shrink = max(1, max(file.shape) / longest_side)
        shape = [max(1, round(side / shrink)) for side in file.shape]
        return file.read(out_shape=(file.count, *shape)), shrink * file.res[0]
