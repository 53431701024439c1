"""Grids of small charts, drawn from flat records."""

import io
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxsep.report.names import SAMPLING, shown
from jaxsep.report.table import Records, distinct, select

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_FAMILIES = {"probe": COLOURS[0], "accuracy": COLOURS[1], "detector": COLOURS[2], "log": COLOURS[6]}
_NAMES_METHODS = ("method", "probe", "line")  # fields of a record
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.axisbelow": True,
    "grid.color": "#eeeeee",
    "text.parse_math": False,  # a dollar sign in a task's name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "jaxsep",  # the same results give the same file
}
_WIDEST = 5  # panels in a row

Draw = Callable[[], Figure]


def render(draw: Draw) -> dict[str, bytes]:
    """The figure in each format, by extension."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for extension, date in (("svg", "Date"), ("pdf", "CreationDate")):
            figure.savefig(content := io.BytesIO(), format=extension, metadata={date: None})
            files[extension] = content.getvalue()
    return files


def _panels(
    records: Records, fields: tuple[str, ...], height: float
) -> tuple[Figure, list[tuple[Axes, Records]]]:
    """One for each value of the fields. The last field runs along a row."""
    values = [distinct(records, field) for field in fields]
    keys, across = list(itertools.product(*values)), min(len(values[-1]), _WIDEST)
    down = -(-len(keys) // across)
    figure = Figure(figsize=(min(9, 2 + 3.5 * across), 0.6 + height * down), layout="constrained")
    grid = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
    for axes in grid[len(keys) :]:
        axes.remove()
    panels = []
    for axes, key in zip(grid, keys, strict=False):
        axes.set_title(
            (", " if across < 3 else "\n").join(map(shown, fields[::-1], key[::-1], strict=False))
        )
        panels.append((axes, select(records, **dict(zip(fields, key, strict=True)))))
    return figure, panels


def lines(
    records: Records,
    panels: tuple[str, ...],
    series: str,
    x: str = "layer",
    y_label: str = "AUROC",
    x_label: str | None = None,
) -> Figure:
    """A record's `low` and `high` make a band, and `marked` a dot."""
    figure, grid = _panels(records, panels, 2.1)
    handles = {}
    for axes, own in grid:
        for number, name in enumerate(distinct(records, series)):
            points = select(own, **{series: name})
            xs, ys, low, high = (
                np.array([point.get(f) for point in points], float)
                for f in (x, "value", "low", "high")
            )
            colour, dashes = (
                COLOURS[number % len(COLOURS)],
                ("-", "--", ":")[number // len(COLOURS) % 3],
            )
            colour = _colour(name) if series in _NAMES_METHODS else colour
            marked = [n for n, point in enumerate(points) if point.get("marked", len(points) == 1)]
            style: Any = {"marker": "o", "markevery": marked, "markersize": 4} if marked else {}
            (handles[name],) = axes.plot(
                xs, ys, color=colour, linestyle=dashes, linewidth=1.4, **style
            )
            axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        if y_label == "AUROC":
            axes.axhline(0.5, color="#999999", linestyle=":", linewidth=1)
        if all(isinstance(point[x], int) for point in own):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set(xlabel=x_label or x.capitalize(), ylabel=y_label)
        axes.grid(axis="y")
        axes.label_outer()
    labels = [shown(series, name) for name in handles]
    fitting = int(figure.get_figwidth() * 14 / (max(map(len, labels)) + 6))
    columns = max(min(len(labels), _WIDEST, fitting), 1)
    figure.legend(
        handles.values(), labels, loc="outside lower center", ncols=columns, frameon=False
    )
    return figure


def intervals(records: Records, panel: str, rows: str = "method", x_label: str = "AUROC") -> Figure:
    """A hollow mark is a method that needs samples."""
    names = distinct(records, rows)
    figure, grid = _panels(records, (panel,), 0.25 + 0.22 * len(names))
    for axes, own in grid:
        for record in (x for x in own if x["value"] is not None):
            name, height = record[rows], names.index(record[rows])
            colour = _colour(name)
            fill = "white" if name in SAMPLING else colour
            axes.plot([record["low"], record["high"]], [height, height], color=colour)
            axes.plot(
                record["value"], height, "o", color=colour, markerfacecolor=fill, markersize=5
            )
        axes.set_yticks(range(len(names)), [shown(rows, name) for name in names])
        axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))
        if x_label == "AUROC":
            axes.axvline(0.5, color="#999999", linestyle=":", linewidth=1)
        axes.grid(axis="x")
        axes.label_outer()
    return figure


def costs(points: Records, cascade: Records) -> Figure:
    """AUROC against generations. Names stand beside their marks, pushed apart where they crowd."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, most = figure.subplots(), max(point["cost"] for point in points)
    values = [point["value"] for point in (*points, *cascade)]
    gap = max(np.ptp(values), 0.02) / 17
    xs, ys = ([point[field] for point in cascade] for field in ("cost", "value"))
    axes.plot(xs, ys, ".--", color=_FAMILIES["detector"], linewidth=1)
    middle = (xs[0] + xs[-1]) / 2, max(ys) + gap / 2
    axes.annotate("Cascade", middle, color=_FAMILIES["detector"], ha="center")
    axes.update_datalim([(most, max(ys) + gap)])
    for cost in distinct(points, "cost"):
        height = np.inf
        for point in sorted(select(points, cost=cost), key=lambda point: -point["value"]):
            name, height = point["method"], min(point["value"], height - gap)
            is_left = cost == 0 or name == "detector"  # the cascade leaves it to the right
            axes.plot(cost, point["value"], "o", color=_colour(name), markersize=5)
            axes.annotate(
                shown("method", name),
                (cost, point["value"]),
                (cost + most * (-0.04 if is_left else 0.04), height),
                color=_colour(name),
                ha="right" if is_left else "left",
                va="center",
                arrowprops={"arrowstyle": "-", "color": "#cccccc", "relpos": (is_left, 0.5)},
            )
            axes.update_datalim([(cost, height)])
    axes.set(xlabel="Generations a question", ylabel="AUROC", xlim=(-0.55 * most, 1.6 * most))
    axes.set_xticks(distinct(points, "cost"))
    return figure


def _colour(method: str) -> str:
    """A method has the colour of its family, in every chart."""
    return _FAMILIES.get(method.split("_")[0], COLOURS[3] if method in SAMPLING else "#777777")
