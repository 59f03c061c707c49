"""Finding the render of each held-out photo in someone else's folder."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from nerfcore.errors import InputError

_IMAGES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm"}
_Key = Callable[[PurePosixPath], str]


def image_files(folder: Path) -> list[Path]:
    """All but hidden ones, such as the `._` files that macOS adds."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _IMAGES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def match_renders(folder: Path, photos: Sequence[str]) -> list[Path]:
    """By path, with any image's suffix in place of the photo's or after it; or else by stem."""
    files = {PurePosixPath(path.relative_to(folder)): path for path in image_files(folder)}
    names = [PurePosixPath(photo) for photo in photos]
    # How a photo and a file are compared, from the strictest way.
    ways: list[tuple[_Key, _Key]] = [
        (str, _without_suffix),
        (_without_suffix, _without_suffix),
        (str, str),
        (_folded(_without_suffix), _folded(_without_suffix)),
        (_folded(_name), _folded(_stem)),
        (_folded(_stem), _folded(_stem)),
    ]
    found: dict[PurePosixPath, list[Path]] = {}
    for of_photo, of_file in ways:
        taken = {paths[0] for paths in found.values() if len(paths) == 1}
        by_key = defaultdict(list)
        for name, path in files.items():
            if path not in taken:
                by_key[of_file(name)].append(path)
        left = [name for name in names if name not in found]
        uses = Counter(map(of_photo, left))  # two photos must not share one render
        found |= {
            n: by_key[of_photo(n)] for n in left if uses[of_photo(n)] == 1 and by_key[of_photo(n)]
        }
    if missing := [name for name in names if name not in found]:
        more = f", nor of {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            folder,
            f"has no render of the held-out photo {missing[0]}{more}",
            f"Add one named as the photo is, such as {missing[0].with_suffix('.png')}",
        )
    for name, paths in found.items():
        if len(paths) > 1:
            cause = f"both {paths[0]} and {paths[1]} could be the render of {name}"
            raise InputError(folder, cause, "Name a folder that holds only one of them")
    return [found[name][0] for name in names]


def _without_suffix(name: PurePosixPath) -> str:
    return str(name.with_suffix(""))


def _name(name: PurePosixPath) -> str:
    return name.name


def _stem(name: PurePosixPath) -> str:
    return name.stem


def _folded(key: _Key) -> _Key:
    return lambda name: unicodedata.normalize("NFC", key(name)).casefold()
