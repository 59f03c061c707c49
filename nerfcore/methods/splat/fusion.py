"""Fusing segments of splats: each keeps those whose centres lie in its own cell."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.cache.reader import Cache
from nerfcore.formats.ply import PlyFile, SplatArrays, write_ply_parts
from nerfcore.kernels import layout
from nerfcore.kernels.interface import Color
from nerfcore.segments.cells import Ground
from nerfcore.segments.plan import Plan

log = logging.getLogger(__name__)

_SPLATS_AT_ONCE = 1 << 16
_FEWEST_SPLATS = 16


def fuse_splats(models: list[Path], plan: Plan, cache: Cache, path: Path) -> dict[str, int]:
    """One segment's file is open at a time, and is read twice: the count heads the fused file."""

    def owned(number: int) -> tuple[PlyFile, NDArray[np.intp]]:
        file = PlyFile(models[number])
        return file, np.flatnonzero(plan.cells[number].holds(plan.ground.places(file.means)))

    counts = [len(owned(number)[1]) for number in range(len(models))]
    for number, own in enumerate(counts):
        if own < _FEWEST_SPLATS:
            log.warning("segment %d owns only %d splats, so its cell is bare", number, own)

    def parts() -> Iterator[SplatArrays]:
        for file, indices in map(owned, range(len(models))):
            for first in range(0, len(indices), _SPLATS_AT_ONCE):
                yield file.read(indices[first : first + _SPLATS_AT_ONCE])
        yield from backdrop

    any_file = PlyFile(models[0])
    coefficients = any_file.coefficients
    backdrop = [_backdrop(plan.ground, plan.backdrop, cache, coefficients)] if plan.backdrop else []
    count = sum(counts) + len(backdrop)
    write_ply_parts(path, count, coefficients, parts(), any_file.antialiased)
    return {"splats": count, "parameters": count * (layout.HARMONICS + 3 * coefficients)}


def _backdrop(ground: Ground, color: Color, cache: Cache, coefficients: int) -> SplatArrays:
    """The colour that the segments trained against, as one splat far below all others.

    Only a partition by commit 5d43eb2 gives splats a backdrop, and its segments need it.
    """
    radius = max(np.linalg.norm(camera.center - ground.origin) for camera in cache.cameras)
    harmonics = np.zeros((1, coefficients, 3), np.float32)
    harmonics[0, 0] = (np.array(color) / layout.MAX_ALPHA - 0.5) / layout.SH_CONSTANT
    return SplatArrays(
        means=np.array([ground.origin - 20 * radius * ground.axes[2]], np.float32),
        log_scales=np.full((1, 3), np.log(400 * radius), np.float32),
        rotations=np.array([[1, 0, 0, 0]], np.float32),
        opacity_logits=np.array([10], np.float32),
        harmonics=harmonics,
    )
