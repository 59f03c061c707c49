"""Grids as Markdown and LaTeX, and rows as CSV. In each, a name stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence

from nerfcore.publish.grids import Cell, Grid
from nerfcore.store.records import Record

_LATEX = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {'"': r"\texttt{\char34}", "`": r"\textasciigrave{}", "±": r"$\pm$", "ß": r"\ss{}"}
    | {"ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"}
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_PREAMBLE = [
    r"% Needs \usepackage{booktabs}. pdfLaTeX shows other scripts by number; LuaLaTeX as they are.",
    r"\providecommand{\nerfcorechar}[2]{\ifdefined\Umathcode#1\else[U+#2]\fi}",
]


def as_csv(rows: Sequence[Record]) -> str:
    def safe(value: object) -> object:
        """The value, with a quote in front if a spreadsheet would run it as a formula."""
        return (
            f"'{value}"
            if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
            else value
        )

    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: safe(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def as_markdown(grids: Sequence[Grid]) -> str:
    return "\n".join(
        _markdown(grid) + (f"\n{grid.caption}.\n" if grid.caption else "") for grid in grids
    )


def _markdown(grid: Grid) -> str:
    """A Markdown table, padded so that it reads well in a terminal too."""

    def shown(cell: Cell) -> str:
        # An underscore inside a word is plain text already.
        text = re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", cell.text)
        return f"**{text}**" if cell.is_best else text

    columns = []
    for place, (title, numeric) in enumerate(zip(grid.titles, grid.numeric, strict=True)):
        cells = [shown(line[place]) for block in grid.blocks for line in block]
        width = max(map(len, [title, *cells]))
        pad, rule = (str.rjust, ":") if numeric else (str.ljust, "-")
        columns.append([pad(cell, width) for cell in (title, rule.rjust(width, "-"), *cells)])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def as_latex(grids: Sequence[Grid]) -> str:
    return "\n".join([*_PREAMBLE, "\n\\par\\medskip\n".join(map(_latex, grids))]) + "\n"


def _latex(grid: Grid) -> str:
    def line(cells: Sequence[Cell]) -> str:
        texts = (
            rf"\textbf{{{_escaped(c.text)}}}" if c.is_best else _escaped(c.text) for c in cells
        )
        return " & ".join(texts) + r" \\"

    # Units go on a line of their own, or no page would be wide enough.
    names, _, units = zip(*(title.partition(" (") for title in grid.titles), strict=True)
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in grid.numeric)}}}",
        r"\toprule",
        line([*map(Cell, names)]),
        line([Cell(unit.removesuffix(")")) for unit in units]),
        *(text for block in grid.blocks for text in (r"\midrule", *map(line, block))),
        r"\bottomrule",
        rf"\multicolumn{{{len(names)}}}{{l}}{{\footnotesize {_escaped(grid.caption)}}}",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    def escaped(character: str) -> str:
        if character in _LATEX or character.isascii():
            return _LATEX.get(character, character)
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
            return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
        return rf"\nerfcorechar{{{character}}}{{{ord(character):04X}}}"

    whole = "".join(map(escaped, unicodedata.normalize("NFC", text)))
    return re.sub(r"(?<=-)(?=-)|(?<=')(?=')", "{}", whole)  # or they would join into one sign
