"""How a run by sentence is shown: its results, and answers with their sentences marked."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxsep.defaults import THRESHOLD
from jaxsep.report import charts, detector, table
from jaxsep.report.sections import Section
from jaxsep.runs.row import Row
from jaxsep.training.sentence_fit import label_of


def sections(results: dict[str, Any]) -> Iterator[Section]:
    defined = [x for x in results["methods"] if x["value"] is not None]
    yield Section(
        "methods",
        "The detector beside other scores",
        "AUROC with its 95% bootstrap interval: 0.5 is chance and 1 is perfect. In "
        f"{results['folds']}-fold cross-validation, each answer is scored by a detector that was "
        "fitted without it, and without related ones, such as those on the same passage.",
        partial(charts.intervals, defined, "target") if defined else None,
        table.methods(results),
    )
    found = results["detector"] | {"risk_of": "unsupported"}
    yield detector.reliability(found, "that a sentence is unsupported", "sentences")


def examples(
    rows: Sequence[Row], risks: Sequence[Sequence[float]], count: int
) -> dict[str, list[dict[str, Any]]]:
    """Returns the answers to show, by kind. None is shown twice."""
    claims = [
        [risk for risk, x in zip(own, row.sentences, strict=True) if x["is_claim"]]
        for row, own in zip(rows, risks, strict=True)
    ]
    left, found = [n for n, own in enumerate(claims) if own], {}
    for kind, key in (
        ("least_trusted", lambda n: -np.mean(claims[n])),
        ("most_trusted", lambda n: np.mean(claims[n])),
        ("most_mixed", lambda n: -np.ptp(claims[n])),
    ):
        left.sort(key=key)
        found[kind] = [{"row": rows[n], "parts": _parts(rows[n], risks[n])} for n in left[:count]]
        del left[:count]
    return found


def _parts(row: Row, risks: Sequence[float]) -> list[dict[str, Any]]:
    """Returns each sentence with the text before it, which is white space or a list's mark."""
    ends = [0, *(x["end"] for x in row.sentences)]
    return [
        {
            "before": row.answer[end : x["start"]],
            "text": row.answer[x["start"] : x["end"]],
            "risk": risk,
            "is_claim": x["is_claim"],
            "flagged": risk > THRESHOLD,
            "unsupported": label_of(x) > THRESHOLD,
        }
        for x, risk, end in zip(row.sentences, risks, ends, strict=False)
    ]
