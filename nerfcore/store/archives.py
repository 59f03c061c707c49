"""Unpacking archives that anyone may have made."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nerfcore.errors import InputError
from nerfcore.store.atomic import atomic_path, disk_full, remove


def is_archive(path: Path) -> bool:
    return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)


def unpack(archive: Path, folder: Path, source: str) -> None:
    """Unpack into `folder` and nowhere else, if the disk has the room. Errors name `source`."""
    try:
        with atomic_path(folder) as partial:
            partial.mkdir()
            if zipfile.is_zipfile(archive):
                with zipfile.ZipFile(archive) as zipped:
                    _check(
                        {entry.filename: entry.file_size for entry in zipped.infolist()}, partial
                    )
                    zipped.extractall(partial)
            else:
                with tarfile.open(archive) as tarred:
                    _check({entry.name: entry.size for entry in tarred}, partial)
                    tarred.extractall(partial, filter="data")
    except (
        ValueError,
        RuntimeError,
        EOFError,
        OSError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        remove(archive)
        raise InputError(
            source,
            f"cannot be unpacked safely ({error})",
            "Check it, and give its folder as `path`",
        ) from error


def _check(sizes: dict[str, int], folder: Path) -> None:
    for name in sizes:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"{name} would lie outside its folder")
    if (needed := sum(sizes.values())) > shutil.disk_usage(folder).free:
        raise disk_full(folder.parent, f"the archive holds {needed / 1e9:.1f} GB")
