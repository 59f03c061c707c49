"""Scenes from a CSV or TSV sheet, as a spreadsheet saves it."""

import csv
import io
import re
from contextlib import suppress
from pathlib import Path

from nerfcore.config.base import unknown
from nerfcore.config.scene import Scene
from nerfcore.config.text import read_text
from nerfcore.errors import InputError

_NAME_COLUMNS = "scene", "name"
_REMARK_COLUMNS = "note", "notes", "comment", "comments", "description", "remarks"
_SOURCE_COLUMNS = {"path", "builtin", "url"}  # a header has at least one
_COLUMNS = [*_NAME_COLUMNS, *Scene.model_fields, *_REMARK_COLUMNS]
_SEPARATORS = ",;|\t"  # the tab last, since beside another it is only padding

Row = tuple[int, list[str]]  # its line, and its cells


def read_sheet(path: Path) -> dict[str, Scene]:
    header, rows = _table(path)
    for column in filter(None, header):
        if column not in _COLUMNS:
            raise unknown(str(path), "column", column, _COLUMNS)
        if header.count(column) > 1:
            raise InputError(path, f"has the column `{column}` twice", "Keep one")
    scenes: dict[str, Scene] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if stray := [
            cell for at, cell in enumerate(cells) if cell and not "".join(header[at : at + 1])
        ]:
            raise InputError(where, f"`{stray[0]}` is in no column", "Quote the cell, or remove it")
        given = {column: cell for column, cell in zip(header, cells, strict=False) if cell}
        keys = {key: value for key, value in given.items() if key in Scene.model_fields}
        if "path" in keys and not Path(keys["path"]).exists():
            keys["path"] = keys["path"].replace("\\", "/")
        scene = Scene.parse(keys, where)
        name = next((given[column] for column in _NAME_COLUMNS if column in given), None)
        name = (
            name
            or scene.builtin
            or (Path(scene.path).name if scene.path else Path(str(scene.url)).stem)
        )
        if name in scenes:
            raise InputError(where, f"the scene `{name}` comes a second time", "Give each a `name`")
        scenes[name] = scene
    return scenes


def _table(path: Path) -> tuple[list[str], list[Row]]:
    """The header, which is the first row that has a `path`, and the rows below it."""
    lines = io.StringIO(read_text(path, otherwise="cp1252"), newline="").readlines()
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=_separator(lines), skipinitialspace=True, strict=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        rows = [(line, cells) for line, cells in rows if any(cells) and cells[0][:2] != "# "]
        for at, (_, cells) in enumerate(rows):
            if _SOURCE_COLUMNS.intersection(header := list(map(_column, cells))):
                return header, [row for row in rows[at + 1 :] if row[1] != cells]
    raise InputError(
        path, "has no column `path`, or a quote is not closed", "Start it with the row `name,path`"
    )


def _separator(lines: list[str]) -> str:
    """The header's separator. Other lines would mislead: titles and cells hold any of them."""

    def unlike_a_header(line: str) -> tuple[bool, int]:
        columns = {_column(cell.strip('" ')) for cell in re.split(f"[{_SEPARATORS}]", line.strip())}
        return columns.isdisjoint(_SOURCE_COLUMNS), len(columns - {"", *_COLUMNS})

    header = min((line for line in lines if line[:2] != "# "), key=unlike_a_header, default="")
    header = header.strip().replace('"', "")
    if set(header).isdisjoint(_SEPARATORS):
        # With one column, cells are not split, unless a separator follows a quoted one.
        quoted = (re.match(rf' *"(?:[^"]|"")*"([{_SEPARATORS}])', line) for line in lines)
        return next((found[1] for found in quoted if found), "\t")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(header, _SEPARATORS).delimiter


def _column(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().casefold())
