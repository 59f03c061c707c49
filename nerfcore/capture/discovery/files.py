"""Listing a capture's files, and telling their kinds by name."""

import os
from collections.abc import Iterator
from pathlib import Path
from posixpath import splitext

from nerfcore.config.folders import StudyFolder
from nerfcore.errors import InputError

PICTURES = {".jpg", ".jpeg", ".jpe", ".png", ".tif", ".tiff", ".webp", ".heic", ".heif", ".hif"}
PICTURES |= {".avif", ".bmp"}
UNDEVELOPED = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".exr", ".hdr"}
VIDEOS = {".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mts", ".m2ts", ".mpg", ".mpeg", ".3gp"}

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_MARK_OF_OUTPUTS = StudyFolder(Path()).internal.name


def suffix(name: str) -> str:
    return splitext(name)[1].lower()


def list_files(root: Path) -> dict[str, str | None]:
    """Each entry by its path from `root`, with the reason if it is to be left alone."""
    return dict(sorted(_walk(str(root), "", frozenset()), key=lambda entry: entry[0]))


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, str | None]]:
    above |= {os.path.realpath(folder)}
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(folder, f"cannot be listed ({error.strerror})", "Check it") from None
    if prefix and any(entry.name == _MARK_OF_OUTPUTS for entry in entries):
        return
    for entry in entries:
        name = prefix + entry.name
        if entry.name == ".snakemake_timestamp":  # in a capture that the study made
            continue
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            yield name, "hidden"
        elif entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (never raises)
            yield name, "a broken link"
        elif not entry.is_dir():
            yield name, None if entry.is_file() else "not a regular file"
        elif os.path.realpath(entry.path) in above:
            yield name, "a link to a folder above it"
        else:
            yield from _walk(entry.path, f"{name}/", above)
