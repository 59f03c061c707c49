"""Which image is the mask of which photo."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from posixpath import splitext

from nerfcore.errors import InputError

_FOLDER = re.compile(r"(?:^|(?<=/))masks?(?:_\d+)?/", re.IGNORECASE)
_PHOTO_FOLDER = re.compile(r"(?:^|(?<=/))(?:images(?:_\d+)?|rgbs|input)/", re.IGNORECASE)
_ENDING = re.compile(r"[._-]mask$", re.IGNORECASE)


def split_masks(
    root: Path, images: list[str], subjects: Iterable[str]
) -> tuple[dict[str, str], set[str]]:
    """The mask of each of the `subjects` that has one, and all the images that are masks."""
    candidates = [p for p in images if _FOLDER.search(p) or _ENDING.search(splitext(p)[0])]
    if not candidates:
        return {}, set()
    by_key = defaultdict(list)
    for name in candidates:
        by_key[_key(_ENDING.sub("", splitext(_FOLDER.sub("", name))[0]))].append(name)
    masks = {}
    for name in sorted(set(subjects) - set(candidates)):
        found = by_key.get(_key(name)) or by_key.get(_key(splitext(name)[0]), [])
        # masks_4/ is a smaller copy of masks/.
        found = [mask for mask in found if not re.search(r"masks?_\d+/", mask)] or found[:1]
        if len(found) > 1:
            raise InputError(root / name, f"has two masks, {found[0]} and {found[1]}", "Keep one")
        if found:
            masks[name] = found[0]
    # A photo may well be called gas_mask.jpg.
    return masks, {name for name in candidates if _FOLDER.search(name)} | set(masks.values())


def _key(name: str) -> str:
    return _PHOTO_FOLDER.sub("", name).casefold()
