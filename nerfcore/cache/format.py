"""What the writer and the reader of a cache agree on. docs/outputs.md describes the files."""

import zlib

import numpy as np
from numpy.typing import NDArray

INDEX_NAME = "index.h5"

# Images are chunked and checksummed in bands of this many rows, so that a reader of some rows
# touches no others.
BAND_ROWS = 16

Bytes = NDArray[np.uint8]


def shard_name(shard: int) -> str:
    return f"shard-{shard:05d}.h5"


def group_name(view: int) -> str:
    return f"views/{view:06d}"


def band_checksums(pixels: Bytes, valid: Bytes | None) -> list[int]:
    """The CRC-32 of each band. HDF5's own Fletcher sum would pass a chunk that was zeroed."""
    checksums = []
    for top in range(0, len(pixels), BAND_ROWS):
        checksum = zlib.crc32(pixels[top : top + BAND_ROWS].data)
        if valid is not None:
            checksum = zlib.crc32(valid[top : top + BAND_ROWS].data, checksum)
        checksums.append(checksum)
    return checksums
