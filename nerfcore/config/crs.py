"""Coordinate systems, as people name them."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from nerfcore.errors import InputError

if TYPE_CHECKING:
    from pyproj import CRS

FORMS = "`EPSG:32617`, `WGS84 UTM 17N` or PROJ text"
_UTM = re.compile(r"WGS[ _-]?84[\s/,;]*UTM[\s,;]*(?:zone\s*)?(\d+)\s*([a-z]*)", re.IGNORECASE)
_CODE = re.compile(r"(?:EPSG[\s:,;=]*)?(\d{4,5}(?:\s*\+\s*\d{4,5})?)", re.IGNORECASE)


def utm_zone(zone: int, is_north: bool) -> str:
    return f"EPSG:{(32600 if is_north else 32700) + zone}"


def parse_crs(text: str, where: Path | str) -> "CRS":
    from pyproj import CRS, Transformer
    from pyproj.exceptions import CRSError, ProjError

    name = text.strip()
    if utm := _UTM.fullmatch(name):
        if utm[2].lower() not in ("n", "s", "north", "south") or not 1 <= int(utm[1]) <= 60:
            raise InputError(
                where, f"`{text}` is no UTM zone", "Give 1 to 60, and N or S for the hemisphere"
            )
        name = utm_zone(int(utm[1]), utm[2][0] in "nN")
    elif code := _CODE.fullmatch(name):
        name = f"EPSG:{code[1].replace(' ', '')}"
    elif not re.match(r"\+?\w+=|\w+:|\w+\[", name):  # PROJ would guess at any other words
        name = ""
    try:
        crs = CRS(name)
    except CRSError:
        raise InputError(where, f"`{text}` is no coordinate system", f"Write {FORMS}") from None
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(where, f"`{text}` is neither a map nor degrees", f"Write {FORMS}")
    try:
        Transformer.from_crs("EPSG:4326", horizontal(crs))
    except ProjError:
        cause = f"PROJ cannot convert to `{text}`"
        raise InputError(
            where, cause, "Install any grid that it names, or leave that out"
        ) from None
    return crs


def crs_text(crs: "CRS") -> str:
    """Its code if it is one's equal, or else its definition."""
    code = crs.to_authority(min_confidence=70)
    return ":".join(code) if code and crs.equals(":".join(code), True) else crs.to_string()


def crs_name(crs: "CRS") -> str:
    return crs_text(crs) if crs.name == "unknown" else crs.name


def products_crs(text: str, where: Path | str) -> "CRS":
    if not (crs := parse_crs(text, where)).is_projected:
        raise InputError(
            where, f"`crs: {text}` is in degrees", "Name a projected system, such as the UTM zone"
        )
    return crs


def horizontal(crs: "CRS") -> "CRS":
    return crs.sub_crs_list[0] if crs.is_compound else crs.to_2d()


def vertical(crs: "CRS") -> "CRS | None":
    return crs.sub_crs_list[1] if crs.is_compound else None


def height_unit(crs: "CRS") -> float:
    """In metres. A map that has no unit for heights lends them its own."""
    has_length = crs.is_projected or len(crs.axis_info) > 2
    return float(crs.axis_info[-1].unit_conversion_factor) if has_length else 1.0


def require_same_heights(wanted: "CRS", given: "CRS | None", where: Path | str) -> None:
    """Of the products and of the control points. No geoid is at hand, to convert heights."""
    own, theirs = vertical(wanted), given and vertical(given)
    if own and not (theirs and own.datum == theirs.datum):
        raise InputError(
            where,
            f"`crs` has heights as {own.name}, which the scene's are not known to be",
            "Leave out its vertical part, or name that in the control points' first line",
        )
