"""Downloading a file. gdown takes any address and resumes, and tenacity tries again."""

import logging
import ssl
from pathlib import Path
from typing import Any

from nerfcore.errors import InputError
from nerfcore.store.atomic import explained_write_errors, remove
from nerfcore.store.records import digest, file_digest

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 20
_VERSION_HEADERS = "ETag", "Last-Modified", "Content-Length"


def download(url: str, path: Path, sha256: str | None, attempts: int = 6) -> None:
    """Fetch `url` to `path`, which appears only when it is whole. `sha256` may be a prefix."""
    import gdown  # slow to import, and most studies fetch nothing
    import requests
    import tenacity

    parts, certificates = path.with_name(f"{path.name}.part"), ssl.get_default_verify_paths().cafile

    def is_passing(error: BaseException) -> bool:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return error.response.status_code >= 500
        return parts.is_dir() and isinstance(error, gdown.DownloadError | requests.RequestException)

    @tenacity.retry(
        retry=tenacity.retry_if_exception(is_passing),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_random_exponential(max=10),
        reraise=True,
    )
    def fetch() -> Path:
        options: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "verify": certificates or True}
        with requests.get(url, stream=True, **options) as answer:
            answer.raise_for_status()
        # Each version of the file has its own folder, so that parts of two are never joined.
        folder = parts / digest([answer.headers.get(name) for name in _VERSION_HEADERS])
        if not folder.is_dir():
            remove(parts)
            folder.mkdir(parents=True)
        try:
            own = str(folder / "file")
            gdown.download(url, own, quiet=True, use_cookies=False, resume=True, **options)
        except gdown.DownloadError as error:
            if error.__cause__ is None:  # not the network's fault: the server will not resume
                remove(folder)
            raise
        return folder / "file"

    with explained_write_errors(path):
        log.info("fetching %s", url)
        try:
            fetched = fetch()
        except (gdown.DownloadError, requests.RequestException, ValueError) as error:
            cure = "Check the address and the network, and run the command again"
            cause = str(error).partition("\n")[0]  # the rest is advice to gdown's own users
            raise InputError(url, f"cannot be fetched ({cause})", cure) from error
        if sha256 and not (found := file_digest(fetched)).startswith(sha256.lower()):
            remove(parts)
            raise InputError(url, f"has the SHA-256 {found}", "Check the address and the checksum")
        fetched.chmod(parts.stat().st_mode & 0o666)  # gdown's file is private, whatever the umask
        fetched.replace(path)
        remove(parts)
