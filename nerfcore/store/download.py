"""Downloading a file, with gdown: it takes any address, and resumes and retries."""

import logging
from pathlib import Path

from nerfcore.errors import InputError
from nerfcore.store.atomic import explained_write_errors, remove
from nerfcore.store.records import file_digest

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 20


def download(url: str, path: Path, sha256: str | None, retries: int = 5) -> None:
    """Fetch `url` to `path`, which appears only when it is whole. `sha256` may be a prefix."""
    import gdown  # slow to import, and most studies fetch nothing
    import requests

    folder = path.with_name(f"{path.name}.part")
    fetched = folder / path.name
    with explained_write_errors(path):
        # Only a checksum would show that the file has changed since an earlier command's part.
        if not (sha256 and folder.is_dir()):
            remove(folder)
            folder.mkdir(parents=True)
        log.info("fetching %s", url)
        try:
            gdown.download(
                url,
                str(fetched),
                quiet=True,
                use_cookies=False,
                user_agent="nerfcore",
                resume=True,
                retries=retries,
                timeout=_TIMEOUT_SECONDS,
            )
        except gdown.DownloadError as error:
            if error.__cause__ is None:  # not the network's fault: the server will not resume
                remove(folder)
            cause = "the server cannot resume it" if error.__cause__ is None else error.__cause__
            raise InputError(
                url, f"cannot be fetched ({cause})", "Check the network, and run the command again"
            ) from error
        except (requests.RequestException, ValueError) as error:
            raise InputError(
                url, f"cannot be fetched ({error})", "Check the address and the network"
            ) from error
        if sha256 and not (found := file_digest(fetched)).startswith(sha256.lower()):
            remove(folder)
            raise InputError(
                url,
                f"has the SHA-256 {found}",
                "Check the address and the checksum, and run the command again",
            )
        fetched.chmod(folder.stat().st_mode & 0o666)  # gdown's file is private, whatever the umask
        fetched.replace(path)
        remove(folder)
