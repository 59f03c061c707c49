"""The names of the dataset's images, and of the renders of held-out views."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

_LONGEST_STEM = 200


def image_names(photos: Sequence[str]) -> list[str]:
    """A PNG's name for each photo: its stem, after its number if any two stems are alike.

    They have no folder, space, second dot or letter beyond ASCII, each of which breaks some
    trainer. Pass the held-out photos too, so that no image takes the name of one.
    """
    stems = [
        re.sub(r"[^A-Za-z0-9_-]", "_", PurePosixPath(photo).stem)[:_LONGEST_STEM]
        for photo in photos
    ]
    if len({stem.lower() for stem in stems}) == len(stems):
        return [f"{stem}.png" for stem in stems]
    digits = len(str(len(stems)))
    return [f"{number:0{digits}}_{stem}.png" for number, stem in enumerate(stems)]


def render_names(photos: Sequence[str]) -> list[str]:
    """Each photo's path with .png for its suffix, or after it where two would otherwise be one."""
    swapped = [str(PurePosixPath(photo).with_suffix(".png")) for photo in photos]
    uses = Counter(file.casefold() for file in swapped)
    return [
        file if uses[file.casefold()] == 1 else f"{photo}.png"
        for photo, file in zip(photos, swapped, strict=True)
    ]
