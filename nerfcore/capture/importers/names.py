"""Finding the photo that a pose file means, after folders were renamed and photos converted."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from nerfcore.capture.files import PICTURES, suffix
from nerfcore.capture.ingest import Inventory
from nerfcore.errors import InputError


def plain_path(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def _loosely(name: str) -> str:
    """Without its suffix, its letter case or the _4 of images_4."""
    stem = posixpath.splitext(name)[0] if suffix(name) in PICTURES else name
    return re.sub(r"^images_\d+/", "images/", unicodedata.normalize("NFC", stem).casefold())


class PhotoNames:
    def __init__(self, capture: Path, inventory: Inventory) -> None:
        self._capture = capture
        self._photos = {photo.name for photo in inventory.photos}
        # A photo that is damaged must not be stood in for by another of its stem.
        self._unusable = {name for name, why in inventory.skipped.items() if "copy" not in why}
        self._loose: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self._photos):
            self._loose[_loosely(name)].append(name)

    def __contains__(self, name: str) -> bool:
        return name in self._photos

    def finder(self, listed: list[str]) -> Callable[[str], str]:
        """From a listed name to its photo, or to what that would be called if it were there.

        The names may start at a folder of the capture, or far above it on another machine.
        """
        paths = [plain_path(name) for name in listed]
        tops = sorted({name.partition("/")[0] + "/" for name in self._photos if "/" in name})
        shared = posixpath.commonprefix([path.split("/")[:-1] for path in paths])
        choices = [(cut, top) for cut in range(len(shared) + 1) for top in ("", "images/", *tops)]

        def moved(path: str, cut: int, top: str) -> str:
            return top + path.split("/", cut)[-1]

        best = max(choices, key=lambda c: sum(_loosely(moved(p, *c)) in self._loose for p in paths))
        return lambda name: self._photo(moved(plain_path(name), *best))

    def _photo(self, name: str) -> str:
        if name in self._photos or name in self._unusable:
            return name
        found = self._loose.get(_loosely(name), [])
        same_kind = [other for other in found if suffix(other) == (suffix(name) or ".png")]
        if len(found := same_kind or found) > 1:
            raise InputError(
                self._capture / name, f"could be {found[0]} or {found[1]}", "Keep one of them"
            )
        return found[0] if found else name
