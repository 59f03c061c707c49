"""Scenes from a CSV or TSV sheet, as a spreadsheet saves it."""

import csv
import io
import re
from pathlib import Path

from nerfcore.config.base import unknown
from nerfcore.config.scene import Scene
from nerfcore.config.text import read_text
from nerfcore.errors import InputError

_NAME_COLUMNS = "scene", "name"
_REMARK_COLUMNS = "note", "notes", "comment", "comments", "description", "remarks"

Row = tuple[int, list[str]]  # its line, and its cells


def read_sheet(path: Path) -> dict[str, Scene]:
    header, rows = _table(path)
    known = [*_NAME_COLUMNS, *Scene.model_fields, *_REMARK_COLUMNS]
    for column in filter(None, header):
        if column not in known:
            raise unknown(str(path), "column", column, known)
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
    """The header is the first row that has a `path`. Titles may come before it."""
    text = read_text(path, otherwise="cp1252")
    found: list[tuple[list[str], list[Row]]] = []
    for delimiter in "\t;,|":
        try:
            rows = _rows(text, delimiter)
        except csv.Error:
            continue
        for at, (_, cells) in enumerate(rows):
            header = [re.sub(r"[\s-]+", "_", cell.casefold()) for cell in cells]
            if {"path", "builtin", "url"} & set(header):
                found.append((header, [row for row in rows[at + 1 :] if row[1] != cells]))
                break
    if not found:
        raise InputError(
            path,
            "has no column `path`, or a quote is not closed",
            "Start it with the row `name,path`",
        )
    return max(found, key=lambda table: len(table[0]))


def _rows(text: str, delimiter: str) -> list[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("# ")]
