"""Decoding photos. Every stage does it here, so that all see the same pixels."""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from nerfcore.errors import InputError
from nerfcore.store.records import file_digest

log = logging.getLogger(__name__)

Image.MAX_IMAGE_PIXELS = 400_000_000  # Pillow's own limit is below the largest survey cameras

_SHORTEST_SIDE, _WIDEST_ASPECT = 8, 16  # COLMAP crashes on a picture that shrinks to nothing
_FILM_DIAGONAL_MM = math.hypot(36, 24)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Photo:
    name: str  # its path from the capture's folder
    width: int  # as stored, before any EXIF rotation
    height: int
    orientation: int  # the EXIF tag
    device: str  # photos of one size and device share intrinsics
    focal: float | None  # pixels, as far as EXIF tells
    has_alpha: bool
    sha256: str

    def size(self, upright: bool) -> tuple[int, int]:
        turned = upright and self.orientation >= 5
        return (self.height, self.width) if turned else (self.width, self.height)

    def load(self, capture: Path, upright: bool) -> Image.Image:
        """As 8-bit RGB, or RGBA if any of it is transparent."""
        path = capture / self.name
        with _opened(path) as stored:
            if file_digest(path) != self.sha256:
                raise InputError(
                    path, "has changed since it was ingested", "Touch it and run the study again"
                )
            image = _to_8_bit(stored)
        if upright and self.orientation != 1:
            return image.transpose(_TO_UPRIGHT[self.orientation])
        return image


def inspect_photo(capture: Path, name: str) -> Photo:
    """Decodes all of it, so that a damaged photo shows now and not hours later."""
    path = capture / name
    with _opened(path) as stored:
        image, tags = _to_8_bit(stored), _exif_tags(stored, path)
    if min(image.size) < _SHORTEST_SIDE or max(image.size) > _WIDEST_ASPECT * min(image.size):
        raise InputError(
            path, f"is too small or thin, at {image.width}x{image.height}", "Remove it"
        )
    tag = ExifTags.Base
    film_focal, orientation = tags.get(tag.FocalLengthIn35mmFilm), tags.get(tag.Orientation, 1)
    focal = None
    if isinstance(film_focal, int) and film_focal > 0:
        focal = film_focal / _FILM_DIAGONAL_MM * math.hypot(*image.size)
    device = (tag.Make, tag.Model, tag.BodySerialNumber, tag.FocalLength, tag.FocalLengthIn35mmFilm)
    return Photo(
        name=name,
        width=image.width,
        height=image.height,
        orientation=int(orientation) if orientation in _TO_UPRIGHT else 1,
        device=" ".join(str(tags[key]).strip("\0 ") for key in device if key in tags),
        focal=focal,
        has_alpha=image.mode == "RGBA",
        sha256=file_digest(path),
    )


def _exif_tags(image: Image.Image, path: Path) -> dict[int, Any]:
    try:
        exif = image.getexif()
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except (struct.error, SyntaxError, ValueError, OSError):
        log.warning("%s: its EXIF data is damaged, so it is used as it is stored", path)
        return {}


def on_black(image: Image.Image) -> Image.Image:
    """As RGB. What a file keeps under its transparent pixels is no part of the scene."""
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        detail = getattr(error, "strerror", None) or str(error)
        if isinstance(error, UnidentifiedImageError):
            detail = "it is no JPEG or PNG inside"
        raise InputError(path, f"cannot be read ({detail})", "Replace or remove it") from error


def _to_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            return image
    return image.convert("RGB")
