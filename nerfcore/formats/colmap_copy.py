"""Copying a COLMAP model's keypoints and points without holding them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.formats.colmap import pycolmap, read_model
from nerfcore.formats.colmap_streams import NO_POINT, ModelFiles, Points, write_in_pieces


def check_tracks(files: ModelFiles, image_ids: list[int]) -> None:
    """Raise InputError if COLMAP would. Only a model that seems faulty is loaded, to ask it."""
    difference, ids = 0, bytearray()  # of checksums: the tracks' less the keypoints'
    for batch in files.points():
        owners = batch.records["id"].repeat(batch.records["length"])
        difference += _checksum(owners, batch.tracks["image"], batch.tracks["keypoint"])
        ids += batch.records["id"].tobytes()
    for image_id in image_ids:
        owners = files.keypoints(image_id)["point"]
        used = np.flatnonzero(owners != NO_POINT)
        difference -= _checksum(owners[used], np.full_like(used, image_id), used)
    (ordered := np.frombuffer(ids, "<i8")).sort()
    if difference % 2**64 or (ordered[1:] == ordered[:-1]).any():
        read_model(files.folder)


def _checksum(*columns: NDArray[np.integer]) -> int:
    """Of rows of integers, in any order."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes + column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return int(hashes.sum())


def copy_model(
    source: ModelFiles,
    poses: pycolmap.Reconstruction,
    origin: NDArray[np.float64],
    destination: Path,
) -> int:
    """Write `poses`, with the source's keypoints and its points relative to `origin`.

    Images that `poses` lacks leave the tracks. As in COLMAP, a point goes with them if fewer than
    two others observe it. Returns the number of points.
    """
    images, counts, dropped = np.array(poses.reg_image_ids()), [], set[int]()

    def kept(batch: Points) -> Points:
        records = batch.records.copy()
        owners = np.arange(len(records)).repeat(records["length"])
        stays = np.isin(batch.tracks["image"], images)
        lengths = np.bincount(owners[stays], minlength=len(records))
        is_kept = (lengths == records["length"]) | (lengths >= 2)
        records["length"] = lengths
        records["xyz"] -= origin
        dropped.update(records["id"][~is_kept].tolist())
        counts.append(int(is_kept.sum()))
        return Points(records[is_kept], batch.tracks[stays & is_kept[owners]])

    def keypoints(image_id: int) -> NDArray[np.void]:
        own = source.keypoints(image_id)
        if dropped:
            own["point"][[point in dropped for point in own["point"].tolist()]] = NO_POINT
        return own

    write_in_pieces(destination, poses, keypoints, map(kept, source.points()))
    return sum(counts)
