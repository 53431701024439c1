"""What a run's results come to, in plain words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsep.report.table import select
from jaxsep.runs.row import Row

# For each target, in order of preference: what should get the higher risk, and what the lower.
_PAIRS = {
    "unsupported": ("an unsupported sentence", "a supported one"),
    "wrong": ("a wrong answer", "a right one"),
    "high_entropy": ("a question with high semantic entropy", "one with low"),
}


def verdict(results: dict[str, Any], rows: Sequence[Row]) -> list[str]:
    """Returns a headline, and the sentences that bear it out."""
    defined = [x for x in select(results["methods"], metric="auroc") if x["value"] is not None]
    for target, (worse, better) in _PAIRS.items():
        by_method = {x["method"]: x for x in select(defined, target=target)}
        if own := by_method.get("detector") or by_method.get("detector_sampling"):
            if results["detector"].get("form") == "paper":
                own = by_method["probe_slt"]
            return [
                "The detector does better than chance."
                if own["low"] > 0.5
                else "These questions do not show that the detector does better than chance.",
                f"It ranks {worse} as riskier than {better} {own['value']:.0%} of the time "
                f"({own['low']:.0%} to {own['high']:.0%}), where chance is 50%.",
                *_rivals(by_method),
                *_trusted_half(results["detector"].get("tested_scores"), rows),
            ]
    return ["These questions cannot test the detector."]


def _rivals(by_method: dict[str, dict[str, Any]]) -> list[str]:
    free = [x["value"] for name, x in by_method.items() if name.startswith("log_likelihood")]
    sentences = (
        [f"The best score from log-probabilities alone has {max(free):.0%}."] if free else []
    )
    if entropy := by_method.get("semantic_entropy"):
        sentences.append(f"Semantic entropy, from all the samples, has {entropy['value']:.0%}.")
    return sentences


def _trusted_half(scores: list[float] | None, rows: Sequence[Row]) -> list[str]:
    order = np.argsort(scores or [], kind="stable").tolist()
    if len(grades := [bool(rows[n].correct) for n in order if rows[n].correct is not None]) < 2:
        return []
    return [
        f"Of the most trusted half of the answers, {np.mean(grades[: len(grades) // 2]):.0%} "
        f"are right, against {np.mean(grades):.0%} of all."
    ]
