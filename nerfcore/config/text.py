"""Reading text as editors and spreadsheets save it."""

import codecs
from contextlib import suppress
from pathlib import Path

from nerfcore.errors import InputError

MOST_BYTES = 16 << 20


def read_text(path: Path, most_bytes: int = MOST_BYTES, otherwise: str | None = None) -> str:
    """UTF-8, or UTF-16 with its mark, or else the encoding `otherwise`."""
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(
                path, f"is larger than {most_bytes >> 20} MiB", "Check that it is the right file"
            )
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        detail = getattr(error, "strerror", error)
        raise InputError(path, f"cannot be read ({detail})", "Check the path") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_wide else filter(None, ["utf-8-sig", otherwise]):
        with suppress(UnicodeDecodeError):
            return content.decode(encoding)
    raise InputError(path, "is not UTF-8 text", "Save it as UTF-8")
