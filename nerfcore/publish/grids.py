"""Results as tables of cells, before they are written as Markdown, LaTeX or HTML."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean, stdev

from nerfcore.publish.measures import MEASURES
from nerfcore.publish.results import Results, Row

MEAN = "Mean"


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None
    deviation: float | None = None
    is_best: bool = False


Line = list[Cell]


@dataclass(frozen=True)
class Grid:
    caption: str
    titles: list[str]
    numeric: list[bool]
    blocks: list[list[Line]]  # with a rule between them


@dataclass(frozen=True)
class Summary:
    scene: str | None  # None for the mean over scenes
    family: str
    seeds: int
    cells: dict[str, Cell]


def result_grids(results: Results) -> list[Grid]:
    """One row for each scene and run."""
    grids, columns = [], results.columns
    for protocol, rows in results.by_protocol().items():
        blocks = [
            [
                [Cell(row.scene), Cell(row.run), *(_cell(key, [[row]]) for key in columns)]
                for row in own
            ]
            for _, own in groupby(rows, key=lambda row: row.scene)
        ]
        grids.append(_grid(protocol, rows, ["Scene", "Run"], columns, blocks))
    return grids


def summaries(rows: Sequence[Row], columns: Iterable[str]) -> list[Summary]:
    """Means over seeds, and also over scenes for each group of seeds that has run on them all."""
    scenes, columns = [*dict.fromkeys(row.scene for row in rows)], list(columns)
    families: dict[str, dict[str, dict[str, Row]]] = {}
    for row in rows:
        families.setdefault(row.family, {}).setdefault(row.run, {})[row.scene] = row
    found = []
    for scene in [*scenes, *[None] * (len(scenes) > 1)]:
        for family, runs in families.items():
            wanted = scenes if scene is None else [scene]
            if scene is None or any(scene in own for own in runs.values()):
                absent = Row("", "", family, "not run")
                seeds = [[own.get(name, absent) for name in wanted] for own in runs.values()]
                found.append(
                    Summary(scene, family, len(seeds), {k: _cell(k, seeds) for k in columns})
                )
    return found


def summary_grids(results: Results) -> list[Grid]:
    grids, columns = [], results.columns
    for protocol, rows in results.by_protocol().items():
        blocks = [
            [
                [Cell(scene or MEAN), Cell(s.family), Cell(str(s.seeds)), *s.cells.values()]
                for s in own
            ]
            for scene, own in groupby(summaries(rows, columns), key=lambda summary: summary.scene)
        ]
        grids.append(_grid(protocol, rows, ["Scene", "Run", "Seeds"], columns, blocks))
    if published := results.publishing.published:
        lines = [
            [
                Cell(p.method),
                Cell(p.scenes),
                _number("psnr", p.psnr),
                _number("ssim", p.ssim),
                Cell(p.source),
            ]
            for p in published
        ]
        titles = ["Method", "Scenes", "PSNR (dB)", "SSIM", "Source"]
        caption = "Published by others, and not reproduced here"
        grids.append(Grid(caption, titles, [False, False, True, True, False], [lines]))
    return grids


def _cell(key: str, seeds: list[list[Row]]) -> Cell:
    """Each seed's mean over its scenes; then the mean and the sample deviation of those."""
    rows = [row for scenes in seeds for row in scenes]
    if holes := [row.status for row in rows if row.status != "done"]:
        return Cell(("incomplete" if len(rows) > 1 else holes[0]) if key == "psnr" else "-")
    values = [row.values[key] for row in rows]
    if texts := [*dict.fromkeys(value for value in values if isinstance(value, str))]:
        return Cell(texts[0] if len(texts) == 1 else "various")
    if None in values:
        return Cell("-")
    means = [fmean(float(row.values[key] or 0) for row in scenes) for scenes in seeds]
    return _number(key, fmean(means), stdev(means) if len(means) > 1 else None)


def _number(key: str, value: float | None, deviation: float | None = None) -> Cell:
    digits = MEASURES[key].digits
    numbers = (f"{number:.{digits}f}" for number in (value, deviation) if number is not None)
    return Cell(" ± ".join(numbers) or "-", value, deviation)


def _grid(
    protocol: str, rows: list[Row], labels: list[str], columns: list[str], blocks: list[list[Line]]
) -> Grid:
    for block in blocks:
        for place, key in enumerate(columns, len(labels)):
            _mark_best(block, place, key)
    known = [row.finished.metrics.get("protocol", {}) for row in rows if row.finished]
    sizes = sorted({own["max_size"] for own in known if "max_size" in own and "name" not in own})
    caption = protocol + (
        f"; at most {' or '.join(map(str, sizes))} pixels a side" if sizes else ""
    )
    titles = [*labels, *(MEASURES[key].title for key in columns)]
    numeric = [label == "Seeds" for label in labels] + [
        MEASURES[k].digits is not None for k in columns
    ]
    return Grid(caption[:1].upper() + caption[1:], titles, numeric, blocks)


def _mark_best(block: list[Line], place: int, key: str) -> None:
    """Mark the column's best value, comparing as printed, so that equal figures are all bold."""
    measure = MEASURES[key]
    shown = {
        n: round(v, measure.digits)
        for n, line in enumerate(block)
        if (v := line[place].value) is not None
    }
    if measure.best and len(set(shown.values())) > 1:
        best = (max if measure.best == "high" else min)(shown.values())
        for number in (number for number, value in shown.items() if value == best):
            block[number][place] = replace(block[number][place], is_best=True)
