"""The results table: each score's metrics for each target, with bootstrap intervals."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsep.errors import InputError
from jaxsep.probes import folds
from jaxsep.runs.folder import Run
from jaxsep.training.bootstrap import METRICS, Bootstrap, estimate
from jaxsep.training.probing import Prober

Scores = Mapping[str, Float[np.ndarray, " rows"]]  # by name; higher is less trustworthy
# The methods in a run's results that are no estimators.
TRAINED = (
    "detector",
    "detector_tbg",
    "detector_sampling",
    "detector_all_samples",
    "probe_slt",
    "probe_tbg",
    "accuracy_probe_slt",
    "sample_support",
    "passage_support",
    "joined",
)


class Evaluation:
    """Rows with their outcomes. All scores are measured on the same resamplings of the groups.

    Args:
        correct: None for a row that does not count toward wrong answers.
        is_high: Whether each row's semantic entropy is high, if that is a target too.
    """

    def __init__(
        self,
        groups: Int[np.ndarray, " rows"],
        correct: Sequence[bool | None],
        is_high: Bool[np.ndarray, " rows"] | None = None,
        metrics: Sequence[str] = tuple(METRICS),
    ):
        self.bootstrap, self._is_high, self._metrics = Bootstrap(groups), is_high, metrics
        self._graded = np.array([verdict is not None for verdict in correct])
        self._wrong = np.array([verdict is False for verdict in correct])

    @classmethod
    def of_run(cls, run: Run) -> Evaluation:
        rows, is_high = run.rows, None
        if run.by_sentence:  # an answer that claims nothing has no risk
            correct = [x.correct if any(s["is_claim"] for s in x.sentences) else None for x in rows]
            return cls(folds.grouped(rows, [x.answer for x in rows])[0], correct, None, ["auroc"])
        with contextlib.suppress(InputError):  # too few rows to find where high entropy begins
            is_high = Prober(run).design().tested_labels
        return cls(folds.grouped(rows)[0], [row.correct for row in rows], is_high)

    def records(self, scores: Scores) -> list[dict[str, Any]]:
        records, measure = [], self.bootstrap.metric
        metrics = self._metrics if self._graded.any() or self._is_high is not None else ()
        for method, values in scores.items():
            draws = {
                ("wrong", name): measure(METRICS[name], self._wrong, values, self._graded)
                for name in metrics
            }
            if self._is_high is not None and method != "semantic_entropy":  # which defines "high"
                draws["high_entropy", "auroc"] = measure(METRICS["auroc"], self._is_high, values)
            records += [
                {"method": method, "target": target, "metric": metric, **estimate(found)}
                for (target, metric), found in draws.items()
            ]
        return records


def counts(correct: Sequence[bool | None]) -> dict[str, int]:
    graded = [verdict for verdict in correct if verdict is not None]
    return {"rows": len(correct), "graded": len(graded), "wrong": graded.count(False)}
