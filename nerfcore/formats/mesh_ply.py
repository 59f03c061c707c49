"""Coloured triangles as binary PLY, written a part at a time."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.store.atomic import atomic_path
from nerfcore.store.spool import Spool

# Vertices and their colours, and faces that number the vertices of all parts so far.
MeshPart = tuple[NDArray[np.float64], NDArray[np.uint8], NDArray[np.int64]]

_VERTEX = np.dtype([("position", "<f4", 3), ("color", "u1", 3)])
_FACE = np.dtype([("count", "u1"), ("vertices", "<i4", 3)])


def write_mesh(path: Path, parts: Iterable[MeshPart]) -> tuple[int, int]:
    """Returns the numbers of vertices and of faces."""
    spool, vertex_count, face_count = Spool(parts), 0, 0
    for positions, _, triangles in spool:
        vertex_count, face_count = vertex_count + len(positions), face_count + len(triangles)
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {vertex_count}"),
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        *(f"element face {face_count}", "property list uchar int vertex_indices", "end_header\n"),
    ]
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode())
        for positions, colors, _ in spool:
            vertices = np.empty(len(positions), _VERTEX)
            vertices["position"], vertices["color"] = positions, colors
            file.write(vertices.data)
        for *_, triangles in spool:
            faces = np.empty(len(triangles), _FACE)
            faces["count"], faces["vertices"] = 3, triangles
            file.write(faces.data)
    return vertex_count, face_count
