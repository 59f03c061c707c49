"""From an image file to 8-bit sRGB. Every stage does it here, so that all see the same pixels."""

import io
import logging
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from nerfcore.errors import InputError

log = logging.getLogger(__name__)

MOST_PIXELS = 400_000_000  # above the largest survey cameras
Image.MAX_IMAGE_PIXELS = None  # ours is checked instead
pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", module="PIL")  # about metadata, without naming the file

_FORMATS = "JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "BMP"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ODD_MODES = {"1": "two-tone", "L": "grey", "LA": "grey", "P": "palette", "CMYK": "CMYK"}
# Decoders raise nearly anything on a damaged file.
_DAMAGE = OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError
_DAMAGE_TOO = ArithmeticError, MemoryError, struct.error


@dataclass(frozen=True)
class Decoded:
    image: Image.Image  # as stored; RGB, or RGBA if any of it is transparent
    orientation: int  # as EXIF numbers it
    tags: dict[int, Any]
    gps_tags: dict[int, Any]
    conversions: list[str]
    is_lossy: bool


def to_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])


def to_stored(image: Image.Image, orientation: int) -> Image.Image:
    return to_upright(image, {6: 8, 8: 6}.get(orientation, orientation))


def on_black(image: Image.Image) -> Image.Image:
    """The image as RGB, over black. Colours under transparent pixels are no part of the scene."""
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")


def decode(path: Path) -> Decoded:
    try:
        # From a file object: given a path, Pillow maps a plain TIFF with its rotated size.
        with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as file:
            if file.width * file.height > MOST_PIXELS:
                raise ValueError(f"at {file.width}x{file.height}, it has over 400 megapixels")
            tags, gps_tags = _exif_tags(file, path)
            orientation = tags.get(ExifTags.Base.Orientation)
            orientation = next((known for known in _TO_UPRIGHT if known == orientation), 1)
            conversions: list[str] = []
            image = _to_8_bit(file, conversions)
            if file.format == "TIFF":  # the one format that Pillow rotates as it loads
                image = to_stored(image, orientation)
            is_lossy = file.format not in ("PNG", "TIFF", "BMP")
            return Decoded(image, orientation, tags, gps_tags, conversions, is_lossy)
    except (*_DAMAGE, *_DAMAGE_TOO) as error:
        detail = " ".join((getattr(error, "strerror", None) or str(error)).split())
        if isinstance(error, UnidentifiedImageError):
            detail = "it is no image of a known format inside"
        raise InputError(path, f"cannot be read ({detail})", "Replace or remove it") from error


def _exif_tags(image: Image.Image, path: Path) -> tuple[dict[int, Any], dict[int, Any]]:
    tags: dict[int, Any] = {}
    try:
        exif = image.getexif()
        tags |= exif
        tags |= exif.get_ifd(ExifTags.IFD.Exif)
        return tags, dict(exif.get_ifd(ExifTags.IFD.GPSInfo))
    except (*_DAMAGE, *_DAMAGE_TOO):
        image.load()  # a PNG's EXIF comes last, so the fault may lie in its pixels
        log.warning("%s: its EXIF data is damaged, and is used as far as it can be read", path)
        return tags, {}


def _to_8_bit(image: Image.Image, conversions: list[str]) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or any(
        ";16" in str(tile.args) for tile in getattr(image, "tile", [])
    ):
        conversions.append("16-bit")
    if image.mode in _ODD_MODES:
        conversions.append(_ODD_MODES[image.mode])
    image.load()
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip rather than scale
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("its samples have no fixed range: export it with 8 or 16 bits")
        image = Image.fromarray(np.rint(values / 257).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if profile and (managed := _to_srgb(image, profile)):
        conversions.append("colour profile")
        image = managed
    image = image.convert("RGB")
    if alpha and alpha.getextrema() != (255, 255):
        image.putalpha(alpha)
    return image


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image | None:
    """The image in sRGB. None if it is so already, or if the profile does not fit it."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).lower():
            return None
        image = image if image.mode == "CMYK" else image.convert("RGB")
        return ImageCms.profileToProfile(
            image, source, ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except (OSError, ImageCms.PyCMSError):
        return None
