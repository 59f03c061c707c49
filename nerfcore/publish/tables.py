"""The tables stage: one row for each scene and run, as CSV, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from nerfcore.config.folders import StudyFolder
from nerfcore.errors import InputError
from nerfcore.store.atomic import write_text
from nerfcore.store.records import Record
from nerfcore.store.results import METRICS, TRAINING


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    digits: int | None = None  # None for text

    def show(self, row: Record) -> str:
        if row[self.key] is None:
            return "-"
        return str(row[self.key]) if self.digits is None else f"{row[self.key]:.{self.digits}f}"


COLUMNS = (
    Column("scene", "Scene"),
    Column("run", "Run"),
    Column("psnr", "PSNR (dB)", 2),
    Column("ssim", "SSIM", 3),
    Column("views", "Views", 0),
    Column("steps", "Steps", 0),
    Column("splats", "Splats", 0),
    Column("train_seconds", "Training (s)", 1),
    Column("parameters", "Parameters", 0),
)

_LATEX_TEXT = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def write_tables(study: StudyFolder, pairs: Sequence[tuple[str, str]]) -> None:
    """`pairs` are (scene, run). Without any, every evaluated run in the folder gets a row."""
    pairs = pairs or _evaluated(study)
    rows = [_row(study, scene, run) for scene, run in pairs]
    for kind, layout in (("csv", _csv), ("md", _markdown), ("tex", _latex)):
        write_text(study.table_files[kind], layout(rows))


def _evaluated(study: StudyFolder) -> list[tuple[str, str]]:
    pattern = study.run("*", "*").metrics.relative_to(study.root)
    found = sorted(study.root.glob(str(pattern)))
    if not found:
        raise InputError(study.root, "holds no evaluated run", "Run `nerfcore evaluate` first")
    return [(path.parent.parent.name, path.parent.name) for path in found]


def _row(study: StudyFolder, scene: str, run: str) -> Record:
    folder = study.run(scene, run)
    metrics, training = METRICS.read(folder.metrics), TRAINING.read(folder.training)
    return {
        "scene": scene,
        "run": run,
        "psnr": metrics["psnr"],
        "ssim": metrics["ssim"],
        "views": len(metrics["views"]),
        "steps": training["steps"],
        "splats": training["counts"].get("splats"),
        "train_seconds": round(training["seconds"], 3),
        "parameters": training["counts"].get("parameters"),
    }


def _csv(rows: list[Record]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, [column.key for column in COLUMNS], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _markdown(rows: list[Record]) -> str:
    """Padded, so that it reads well in a terminal too."""
    columns = []
    for column in COLUMNS:
        # An underscore inside a word is plain text already.
        cells = [re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", column.show(row)) for row in rows]
        width = max(len(cell) for cell in [column.title, *cells])
        pad, rule = (str.ljust, "-") if column.digits is None else (str.rjust, ":")
        cells = [column.title, rule.rjust(width, "-"), *cells]
        columns.append([pad(cell, width) for cell in cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def _latex(rows: list[Record]) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(_LATEX_TEXT) for cell in cells) + r" \\"

    alignment = "".join("l" if column.digits is None else "r" for column in COLUMNS)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line([column.title for column in COLUMNS]),
        r"\midrule",
        *(line([column.show(row) for column in COLUMNS]) for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
