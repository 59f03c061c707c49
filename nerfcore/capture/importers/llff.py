"""Reading LLFF's poses_bounds.npy."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from nerfcore.capture.discovery.files import PICTURES, suffix
from nerfcore.capture.importers.building import ModelBuilder
from nerfcore.capture.importers.names import is_faulty
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.posed import PosedScene
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64


def read_llff(capture: Path, inventory: Inventory) -> PosedScene:
    """The file names no photo: its rows follow the photos' sorted names."""
    path = capture / inventory.pose_files[0]
    rows, usable = _rows(path), {photo.name for photo in inventory.photos}
    damaged = {name for name, why in inventory.skipped.items() if is_faulty(why)}
    names = sorted(usable | {name for name in damaged if suffix(name) in PICTURES})
    if len(names) != len(rows):
        raise InputError(
            path,
            f"has {len(rows)} poses for {len(names)} photos, and does not say whose they are",
            "Keep exactly the photos that it was made from, or set `poses: estimate` on the scene",
        )
    builder = ModelBuilder()
    for name, row in zip(names, rows, strict=True):
        if name in usable:
            down, right, back, center, (height, width, focal) = row[:15].reshape(3, 5).T
            lens = "PINHOLE", width, height, (focal, focal, width / 2, height / 2)
            builder.add(path, name, lens, np.column_stack([right, -down, back, center]))
    return PosedScene(builder.model, "llff", {}, [], None)


def _rows(path: Path) -> Float64:
    try:
        # Mapped, so that a damaged header cannot ask for all memory.
        rows = np.lib.format.open_memmap(path, mode="r")
        if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind != "f":
            raise ValueError(f"it is {rows.dtype} of shape {rows.shape}, not 17 numbers a photo")
        return np.array(rows, np.float64)
    except (OSError, ValueError, SyntaxError, TypeError, OverflowError, TokenError) as error:
        raise InputError(path, f"cannot be read ({error})", "Export it again") from error
