"""The report's figures, as SVG text."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxsep.report import table

_COLOURS = {"slt": "#0b63b6", "tbg": "#d9730d", "other": "#555555"}
_STYLE: Any = {
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "svg.hashsalt": "jaxsep",  # the same results give the same file
}


def draw(results: dict[str, Any]) -> dict[str, str]:
    """Each figure by name, with a panel for every target that has both classes."""
    targets = [t for t in table.TARGETS if any(entry[t] for entry in results["methods"])]
    figures = {}
    for name, draw_panel in {"methods": _methods, "layers": _layers}.items():
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(9, 3.2), layout="constrained")
            panels = figure.subplots(
                1, max(len(targets), 1), sharex=True, sharey=True, squeeze=False
            )
            for axes, target in zip(panels[0], targets, strict=False):
                axes.set_title(table.TARGETS[target])
                draw_panel(axes, results, target)
                axes.label_outer()
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata={"Date": None})
        figures[name] = text.getvalue()
    return figures


def _methods(axes: Axes, results: dict[str, Any], target: str) -> None:
    lines = table.lines(results)
    for height, (line, entry) in enumerate(zip(lines, results["methods"], strict=True)):
        if found := line.estimates[target]:
            colour = _COLOURS.get(entry["method"].removeprefix("probe_"), _COLOURS["other"])
            axes.plot([found["low"], found["high"]], [height, height], color=colour)
            fill = "white" if line.needs_samples else colour
            axes.plot(found["auroc"], height, "o", color=colour, markerfacecolor=fill)
    axes.set_yticks(range(len(lines)), [line.name for line in lines])
    axes.set(xlabel="AUROC", ylim=(len(lines) - 0.5, -0.5))
    axes.axvline(0.5, color="#999999", linestyle=":")
    axes.grid(axis="x", color="#eeeeee")


def _layers(axes: Axes, results: dict[str, Any], target: str) -> None:
    layers = np.array(results["layers"])
    for position, curves in results["by_layer"].items():
        values, colour = np.array(curves[target], float), _COLOURS[position]
        band = np.isin(layers, results["bands"][position]["final"])
        axes.plot(layers, values, color=colour, label=position.upper())
        axes.plot(layers[band], values[band], "o", color=colour, markersize=4.5)
    axes.set(xlabel="Layer", ylabel="AUROC")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.axhline(0.5, color="#999999", linestyle=":")
    axes.grid(axis="y", color="#eeeeee")
    axes.legend(frameon=False, loc="lower right")
