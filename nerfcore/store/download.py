"""Downloading with resume, and unpacking archives that anyone may have made."""

import http.client
import logging
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nerfcore.errors import InputError
from nerfcore.store.atomic import atomic_path, disk_full, explained_write_errors, remove
from nerfcore.store.records import file_digest

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 20
_FRUITLESS_TRIES = 3


def download(url: str, path: Path, sha256: str | None) -> None:
    """`sha256` may be the start of one. What has arrived is kept for the next attempt."""
    partial = path.with_name(f"{path.name}.part")
    fruitless = 0
    with explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        furthest = partial.stat().st_size
        while fault := _fetch_rest(url, partial):
            fruitless += partial.stat().st_size <= furthest
            furthest = max(furthest, partial.stat().st_size)
            if fruitless >= _FRUITLESS_TRIES:
                raise InputError(
                    url, f"cannot be fetched ({fault})", "Run the same command to go on"
                )
            time.sleep(fruitless)
    remove(partial.with_suffix(".tag"))
    if sha256 and not (found := file_digest(partial)).startswith(sha256.lower()):
        remove(partial)
        raise InputError(url, f"has the SHA-256 {found}", "Check the address and the checksum")
    partial.replace(path)


def _fetch_rest(url: str, partial: Path) -> str | None:
    """Why it broke off, if it did."""
    tag, held = partial.with_suffix(".tag"), partial.stat().st_size
    headers = {"User-Agent": "nerfcore"}
    if held:
        headers["Range"] = f"bytes={held}-"
        if tag.exists() and tag.read_text():  # so that a file which has changed starts again
            headers["If-Range"] = tag.read_text()
    try:
        request = urllib.request.Request(url, headers=headers)
        answer = urllib.request.urlopen(request, timeout=_PATIENCE_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == 416:  # we hold all of it, or more than there is
            is_whole = error.headers.get("Content-Range") == f"bytes */{held}"
            if not is_whole:
                partial.write_bytes(b"")
            return None if is_whole else str(error)
        if error.code < 500:
            raise InputError(url, f"cannot be fetched ({error})", "Check the address") from None
        return str(error)
    except (OSError, ValueError, http.client.HTTPException) as error:
        if held:
            return str(error)
        reason = getattr(error, "reason", error)
        raise InputError(url, f"cannot be reached ({reason})", "Check the network") from None
    goes_on = answer.headers.get("Content-Range", "").startswith(f"bytes {held}-")
    left = int(answer.headers.get("Content-Length") or 0)
    log.info("fetching %s%s", url, f" ({left / 1e6:.0f} MB)" if left else "")
    tag.write_text(answer.headers.get("ETag") or answer.headers.get("Last-Modified") or "")
    with answer, partial.open("ab" if goes_on else "wb") as file:
        while True:
            try:
                piece = answer.read1(1 << 20)
            except (OSError, http.client.HTTPException) as error:
                return str(error)
            if not piece:
                return "it broke off" if left > 0 else None
            left -= file.write(piece)


def is_archive(path: Path) -> bool:
    return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)


def unpack(archive: Path, folder: Path, source: str) -> None:
    """Nothing is written outside the folder, and nothing at all if the disk lacks the room."""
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
