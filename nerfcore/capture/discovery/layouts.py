"""Which format of poses a capture holds, by the names of its files."""

import logging
from pathlib import Path
from posixpath import basename, dirname

from nerfcore.capture.discovery.files import IMAGES, suffix
from nerfcore.capture.importers import importers
from nerfcore.errors import InputError

log = logging.getLogger(__name__)

NO_POSES = "photos"


def find_poses(root: Path, names: list[str], wanted: str) -> tuple[str, list[str]]:
    """The name of the format, or `NO_POSES`, and the pose files. `wanted` is a scene's `poses`."""
    if wanted == "estimate":
        return NO_POSES, []
    for kind, importer in importers().items():
        if wanted in ("auto", kind) and (files := importer.find(names)):
            return kind, files
    if wanted != "auto":
        raise InputError(root, f"holds no `{wanted}` poses", "Add them, or change `poses`")
    _check_misplaced(root, names)
    return NO_POSES, []


def _check_misplaced(root: Path, names: list[str]) -> None:
    """Refuse a pose file that seems meant for these photos but is out of place; warn of others."""
    required = {file: own.top_files[0] for own in importers().values() for file in own.top_files}
    images = [name for name in names if suffix(name) in IMAGES]
    for stray in (name for name in names if basename(name) in required):
        if all(name.startswith(dirname(stray)) for name in images):
            raise InputError(
                root / stray,
                "lies in a sub-folder" if "/" in stray else f"has no {required[stray]} beside it",
                "Name the folder of a whole dataset, or set `poses: estimate` on the scene",
            )
        log.warning("%s is not used, as it lies in a sub-folder", root / stray)
