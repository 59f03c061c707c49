"""Which poses a capture holds, by the names of its files."""

import logging
import re
from collections import Counter
from pathlib import Path
from posixpath import basename, dirname
from typing import Literal

from nerfcore.capture.discovery.files import PICTURES, suffix
from nerfcore.errors import InputError

log = logging.getLogger(__name__)

Kind = Literal["photos", "colmap", "blender", "transforms", "llff", "meganerf"]

_COLMAP_FILES = {
    f"{stem}.{suffix}"
    for stem in ("cameras", "images", "points3D", "rigs", "frames")
    for suffix in ("bin", "txt")
}
_BLENDER_FILES = ("transforms_train.json", "transforms_val.json", "transforms_test.json")
_MEGANERF_FILE = re.compile(r"(train|val)/metadata/[^/]+\.pt")


def find_poses(root: Path, names: list[str], wanted: str) -> tuple[Kind, list[str]]:
    """`wanted` is the scene's `poses`."""
    if wanted == "estimate":
        return "photos", []
    top = {name for name in names if "/" not in name}
    found: dict[Kind, list[str]] = {  # the most complete kind first
        "blender": [name for name in _BLENDER_FILES if {name, _BLENDER_FILES[0]} <= top],
        "colmap": _colmap_files(names),
        "transforms": [*top & {"transforms.json"}],
        "llff": [*top & {"poses_bounds.npy"}],
        "meganerf": [name for name in names if _MEGANERF_FILE.fullmatch(name)],
    }
    for kind, files in found.items():
        if files and wanted in ("auto", kind):
            return kind, files
    if wanted != "auto":
        raise InputError(root, f"holds no `{wanted}` poses", "Add them, or change `poses`")
    strays = ("transforms.json", "poses_bounds.npy", *_BLENDER_FILES)
    pictures = [name for name in names if suffix(name) in PICTURES]
    for stray in (name for name in names if basename(name) in strays):
        if all(name.startswith(dirname(stray)) for name in pictures):
            raise InputError(
                root / stray,
                "lies in a sub-folder" if "/" in stray else f"has no {_BLENDER_FILES[0]} beside it",
                "Name the folder of a whole dataset, or set `poses: estimate` on the scene",
            )
        log.warning("%s is not used, as it lies in a sub-folder", root / stray)
    return "photos", []


def _colmap_files(names: list[str]) -> list[str]:
    files = [name for name in names if basename(name) in _COLMAP_FILES]
    # Outside sparse/, one file with such a name is no model, not even a broken one.
    counts = Counter(map(dirname, files))
    return [name for name in files if counts[dirname(name)] > 1 or "sparse" in name.split("/")]
