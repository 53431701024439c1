"""Fitting a detector that samples, on a run without states, and scoring each row without it."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxsep.detector import calibration, stopping
from jaxsep.detector.stored import Parts
from jaxsep.runs.row import Row
from jaxsep.semantics.clustering import entropy_of_clusters
from jaxsep.training.deployment import reliability_and_coverage
from jaxsep.training.detecting import parts_from_run
from jaxsep.training.evaluation import Evaluation, Scores
from jaxsep.training.probing import Prober


class SamplingFit:
    def __init__(self, prober: Prober):
        rows, settings = prober.rows, prober.run.manifest["settings"]
        self.prober, self._counts = prober, stopping.rounds_for(settings["num_samples"])
        self._features = np.array(
            [[stopping.features_of(_first(x, n), settings) for x in rows] for n in self._counts]
        )
        self.outcome = calibration.Outcome.of(
            [x.correct for x in rows], prober.design().final.labels
        )
        self.full_scores = stopping.full_scores(self._features)

    @functools.cached_property
    def tested(self) -> list[np.ndarray]:
        """Each row's score and its number of samples, by a rule fitted on the other folds."""
        folds = self.prober.folds
        replays = [self._fit(folds != n).replay(self._features) for n in range(folds.max() + 1)]
        return [np.choose(folds, own) for own in zip(*replays, strict=True)]

    def parts(self) -> Parts:
        return Parts(
            head=None,
            early_head=None,
            layers=[],
            risk_of=self.outcome.name,
            entropy_threshold=self.prober.design().final.threshold,
            answer_line=list(calibration.rising_line(self.tested[0], *self.outcome[1:])),
            stopping=self._fit(np.ones(len(self.prober.rows), bool)),
            **parts_from_run(self.prober.run, "", self.prober.folds),
        )

    def results(self, others: Scores) -> dict[str, Any]:
        (own, counts), evaluation = self.tested, Evaluation.of_run(self.prober.run)
        scores = {"detector_sampling": own, "detector_all_samples": self.full_scores, **others}
        about = reliability_and_coverage(
            self.prober, self.outcome, own, scores, evaluation.bootstrap
        )
        return {
            "threshold": self.prober.design().final.threshold,
            "high_entropy": int(self.prober.design().final.labels.sum()),
            "folds": int(self.prober.folds.max() + 1),
            "methods": evaluation.records(scores),
            "detector": about | {"form": "sampling", "samples_drawn": float(counts.mean())},
        }

    def _fit(self, used: Bool[np.ndarray, " rows"]) -> stopping.StoppingRule:
        _, labels, known = self.outcome
        slope, intercept = calibration.platt(self.full_scores, labels, known & used)
        # If no score has an even risk, the nearest one is still where samples tell most.
        boundary = np.clip(-intercept / slope, 0, 1) if slope else 0.5
        return stopping.fit_stopping(self._counts, self._features[:, used], float(boundary))


def _first(row: Row, count: int) -> Row:
    """Returns a row as it was after so many samples. Later ones never move an earlier cluster."""
    return dataclasses.replace(
        row,
        samples=row.samples[:count],
        truncated=row.truncated and row.truncated[: count + 1],
        semantic_entropy=entropy_of_clusters(row.cluster_ids[:count]),
    )
