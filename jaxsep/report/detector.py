"""How a run's detector is shown: its calibration, abstention, cost and learning curve."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from jaxsep.report import charts, table
from jaxsep.report.names import RISKS, SAMPLING, is_built_in, shown
from jaxsep.report.sections import Section
from jaxsep.training.deployment import CONFIDENCE, RESAMPLINGS


def sections(results: dict[str, Any], samples: int) -> Iterator[Section]:
    found = results["detector"]
    yield reliability(found, RISKS[found["risk_of"]])
    if found["coverage"]:
        yield _coverage(found)
    if found.get("cascade"):
        yield _cost(results, samples)
    if found.get("last_doubling", {}).get("value") is not None:
        yield _learning(found)


def reliability(found: dict[str, Any], outcome: str, units: str = "questions") -> Section:
    bins = [x | {"line": "detector", "marked": True} for x in found["reliability"]]
    ideal = [{"line": "perfect", "risk": x, "value": x} for x in (0.0, 1.0)]
    records = [x | {"target": found["risk_of"]} for x in (*bins, *ideal)]
    return Section(
        "reliability",
        "Does the risk mean what it says?",
        f"Risk is the probability {outcome}. A dot is a tenth of the {units}, "
        "each calibrated without its own fold. The expected calibration error is "
        f"{found['calibration_error']:.3f}.",
        partial(charts.lines, records, ("target",), "line", "risk", "Observed share"),
    )


def _coverage(found: dict[str, Any]) -> Section:
    records = [x | {"panel": "error against coverage"} for x in found["coverage"]]
    header = ["Accepted error", "Questions answered", "A threshold is found", "The promise holds"]
    fields = ("max_error", "answered", "found", "held")
    rows = [[f"{x[field]:.0%}" for field in fields] for x in found["guarantee"]]
    trials = (
        f" The table calibrates at {CONFIDENCE:.0%} confidence on {RESAMPLINGS} resamplings of the "
        "graded questions, and checks each threshold on all of them."
    )
    labels = "Share of them wrong", "Share of questions answered"
    return Section(
        "coverage",
        "Abstaining",
        "The model answers only where it is most trusted." + trials * bool(rows),
        partial(charts.lines, records, ("panel",), "method", "answered", *labels),
        [header, *rows] if rows else None,
    )


def _cost(results: dict[str, Any], samples: int) -> Section:
    points = [
        x | {"cost": 0 if x["method"].endswith("tbg") else 1 + samples * (x["method"] in SAMPLING)}
        for x in table.select(results["methods"], target="wrong", metric="auroc")
        if is_built_in(x["method"])
    ]
    cascade = [x | {"cost": 1 + samples * x["sampled"]} for x in results["detector"]["cascade"]]
    rows = [[f"{x['margin']:g}", f"{x['sampled']:.0%}", table.cell(x)] for x in cascade]
    return Section(
        "cost",
        "AUROC against cost",
        "For wrong answers. The cascade samples unless risk is within its margin of 0 or 1.",
        partial(charts.costs, points, cascade),
        [["Cascade's margin", "Questions sampled", "AUROC"], *rows],
    )


def _learning(found: dict[str, Any]) -> Section:
    gain = found["last_doubling"]
    verdict = "More would probably add little" if gain["high"] < 0.01 else "It is too early to tell"
    verdict = "More would probably help" if gain["low"] > 0 else verdict
    records = [
        x | {"target": found["target"], "method": "detector", "marked": True}
        for x in found["learning"]
    ]
    return Section(
        "learning",
        "Would more questions help?",
        f"{verdict}: doubling the training questions last changed the default detector's AUROC "
        f"({shown('target', found['target']).lower()}) by {table.cell(gain)}.",
        partial(charts.lines, records, ("target",), "method", "questions", "AUROC"),
    )
