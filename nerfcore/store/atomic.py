"""Writing under a temporary name, then renaming. Callers hold the lock of their folder."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfcore.errors import InputError

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_NOT_WRITABLE = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST}


def disk_full(path: Path, detail: str) -> InputError:
    return InputError(
        path,
        f"there is no room to write this ({detail})",
        "Free some space or quota, then run the same command again",
    )


@contextmanager
def explained_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise disk_full(path, os.strerror(error.errno)) from error
        if error.errno in _NOT_WRITABLE:
            raise InputError(
                path,
                f"cannot be written ({os.strerror(error.errno)})",
                "Choose an output folder that you may write to",
            ) from error
        raise


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder, which then replaces `path`."""
    # A fixed name, so that what a killed writer left is cleared by the next.
    partial = path.with_name(f".{path.name}.partial")
    with explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(partial)
        try:
            yield partial
            for written in [*partial.rglob("*"), partial]:
                _sync(written)
            if path.is_dir():
                _replace_folder(partial, path)
            else:
                partial.replace(path)
        finally:
            remove(partial)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, content: str) -> None:
    write_bytes(path, content.encode(errors="backslashreplace"))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _replace_folder(new: Path, path: Path) -> None:
    old = path.with_name(f".{path.name}.old")
    remove(old)
    path.rename(old)
    new.rename(path)
    remove(old)


def _sync(path: Path) -> None:
    # Network filesystems report a full disk as late as this.
    if path.is_file():
        with path.open("rb") as file:
            os.fsync(file.fileno())
