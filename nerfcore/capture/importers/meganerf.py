"""Reading Mega-NeRF's layout: train/ and val/, each with rgbs/ and metadata/."""

from pathlib import Path

import numpy as np
import torch

from nerfcore.capture.importers.building import Lens, ModelBuilder
from nerfcore.capture.importers.names import PhotoNames
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.posed import PosedScene
from nerfcore.errors import InputError
from nerfcore.geometry.camera import Float64


def read_meganerf(capture: Path, inventory: Inventory) -> PosedScene:
    names = PhotoNames(capture, inventory)
    stems = {f: f.replace("/metadata/", "/rgbs/").removesuffix(".pt") for f in inventory.pose_files}
    find, builder = names.finder(list(stems.values())), ModelBuilder()
    missing, held_out = {}, []
    for file, stem in stems.items():
        if (name := find(stem)) not in names:
            missing[name] = f"in {file}, but missing"
            continue
        builder.add(capture / file, name, *_camera(capture / file))
        held_out += [name] * file.startswith("val/")
    return PosedScene(builder.model, "meganerf", missing, [], sorted(held_out) or None)


def _camera(path: Path) -> tuple[Lens, Float64]:
    """Its `distortion` is that of the original: the photos in rgbs/ are undistorted."""
    try:
        given = torch.load(path, map_location="cpu", weights_only=True)
        fx, fy, cx, cy = map(float, given["intrinsics"])
        lens = "PINHOLE", float(given["W"]), float(given["H"]), (fx, fy, cx, cy)
        return lens, np.array(given["c2w"].tolist(), np.float64).reshape(-1, 4)[:3].reshape(3, 4)
    except Exception as error:  # an unpickler raises anything
        raise InputError(
            path,
            f"is not Mega-NeRF metadata of plain tensors ({type(error).__name__})",
            "It needs `c2w`, `intrinsics`, `W` and `H`. Export it again",
        ) from error
