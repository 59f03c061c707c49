"""The study's plot, and the report's charts."""

import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nerfcore.config.publishing import Plot
from nerfcore.publish.grids import Summary, summaries
from nerfcore.publish.measures import MEASURES
from nerfcore.publish.results import Results, Row
from nerfcore.store.atomic import atomic_path

_COLORS = "#2f6fdb", "#e8833a", "#2ca58d", "#c2448f", "#7a5cd6", "#8a8f98", "#b8a418", "#d1453b"
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": matplotlib.cycler(color=_COLORS),  # type: ignore[attr-defined]
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": "#e6e8ec",
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # a name may hold a $
    "figure.constrained_layout.use": True,
}
matplotlib.rcParams.update(_STYLE)
warnings.filterwarnings("ignore", "Glyph .* missing from font")

_ACROSS, _MOST_PROTOCOLS = 3, 4


def save(figure: Figure, *paths: Path) -> None:
    for path in paths:
        with atomic_path(path) as partial:
            figure.savefig(partial, format=path.suffix[1:], dpi=160)


def study_plot(results: Results) -> Figure:
    plots = results.publishing.plots or [Plot.parse({"x": "train_seconds", "y": "psnr"}, "")]
    groups = list(results.by_protocol().items())[:_MOST_PROTOCOLS]
    panels = [(plot, protocol, rows) for protocol, rows in groups for plot in plots]
    across = 2 if len(panels) == 4 else min(len(panels), _ACROSS)
    down = -(-len(panels) // across)
    figure = Figure((4.2 * across + 1.2 * (across == 1), 3.1 * down))
    for number, (plot, protocol, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        found = summaries(rows, filter(None, [plot.x, plot.y]))
        means = [s for s in found if s.scene is None and s.cells[plot.y].value is not None]
        known = [s for s in means or found if all(c.value is not None for c in s.cells.values())]
        (_lines if plot.x else _bars)(axes, plot, known, len({s.scene for s in known}) > 1)
        axes.set_title(plot.title or (protocol if len(groups) > 1 else ""))
    return figure


def _label(summary: Summary, with_scene: bool) -> str:
    return f"{summary.scene}/{summary.family}" if with_scene else summary.family


def _bars(axes: Any, plot: Plot, found: list[Summary], with_scene: bool) -> None:
    own = [s for s in found if any(fnmatchcase(s.family, pattern) for pattern in plot.runs)][::-1]
    cells = [summary.cells[plot.y] for summary in own]
    errors = (
        [cell.deviation or np.nan for cell in cells] if any(c.deviation for c in cells) else None
    )
    bars = axes.barh(range(len(own)), [cell.value for cell in cells], 0.6, xerr=errors)
    axes.bar_label(bars, [cell.text for cell in cells], padding=3)
    axes.set_yticks(range(len(own)), [_label(summary, with_scene) for summary in own])
    axes.set(xlabel=MEASURES[plot.y].title, xmargin=0.2)


def _lines(axes: Any, plot: Plot, found: list[Summary], with_scene: bool) -> None:
    series = {p.strip("*-"): [s for s in found if fnmatchcase(s.family, p)] for p in plot.runs}
    if plot.runs == ("*",):
        series = {_label(summary, with_scene): [summary] for summary in found}
    lines = []
    for own in series.values():
        points = sorted(
            (s.cells[str(plot.x)].value, s.cells[plot.y].value, s.cells[plot.y].deviation or 0)
            for s in own
        )
        lines.append(
            axes.errorbar(*(zip(*points, strict=True) if points else ([], [])), marker="o")
        )
    axes.set(xlabel=MEASURES[str(plot.x)].title, ylabel=MEASURES[plot.y].title)
    axes.locator_params(axis="x", nbins=6, integer=True)
    axes.grid()
    if 0 < len(series) <= 12 and any(series):
        axes.legend([line[0] for line in lines], list(series))


def curves(rows: Sequence[Row]) -> Figure:
    """The loss against steps and against time. A run in segments has a line for each."""
    figure = Figure((6.4, 3.0))
    by_step, by_time = figure.subplots(1, 2, sharey=True)
    lines = {}
    for number, row in enumerate(rows):
        for job in row.finished.jobs if row.finished else []:
            curve, color = job.get("curve", []), _COLORS[number % len(_COLORS)]
            for axes, key in ((by_step, "step"), (by_time, "seconds")):
                x, y = ([point[name] for point in curve] for name in (key, "loss"))
                (lines[row.run],) = axes.plot(x, y, color=color, linewidth=1.3)
    by_step.set(xlabel="Step", ylabel="Training loss", yscale="log")
    for axis in (by_step.yaxis.set_major_formatter, by_step.yaxis.set_minor_formatter):
        axis(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "125" else "")
    by_time.set(xlabel="Seconds")
    figure.legend(list(lines.values()), list(lines), loc="outside right upper")
    for axes in (by_step, by_time):
        axes.grid(which="both")
    return figure


def from_above(
    points: NDArray[np.float64],
    colors: NDArray[np.uint8],
    centers: NDArray[np.float64],
    headings: NDArray[np.float64],
    held_out: NDArray[np.bool_],
    unit: str,
) -> Figure:
    figure = Figure((4.2, 3.6))
    axes: Any = figure.add_subplot(aspect="equal", xlabel=unit)
    axes.scatter(*points.T, s=2, c=colors / 255, linewidths=0, rasterized=True)
    arrow_length = 0.05 * np.ptp(np.concatenate([centers, points]), axis=0).max()
    for chosen, color, label in (
        (~held_out, _COLORS[0], "training"),
        (held_out, _COLORS[1], "held out"),
    ):
        ends = np.stack(
            [
                centers[chosen],
                centers[chosen] + arrow_length * headings[chosen],
                centers[chosen] * np.nan,
            ],
            1,
        )
        axes.plot(*ends.reshape(-1, 2).T, color=color, linewidth=0.8)
        axes.scatter(
            *centers[chosen].T,
            s=14,
            color=color,
            label=label,
            edgecolors="white",
            linewidths=0.4,
            zorder=3,
        )
    figure.legend(loc="outside upper center", ncols=2)
    return figure
