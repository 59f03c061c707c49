"""Blender's NeRF sets and D-NeRF: a transforms file for each split."""

from nerfcore.capture.importers import Importer
from nerfcore.capture.importers.transforms import read

_FILES = "transforms_train.json", "transforms_val.json", "transforms_test.json"


def find(names: list[str]) -> list[str]:
    return [name for name in _FILES if name in names] if _FILES[0] in names else []


IMPORTER = Importer(
    find=find,
    read=read,
    rank=10,
    lacks_points=lambda _: False,  # these are trained from random points
    top_files=_FILES,
    has_split_folders=True,
)
