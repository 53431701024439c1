"""What someone who deploys a detector needs to know, from its cross-validated scores."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxsep.detector import abstention, calibration, evidence
from jaxsep.kernels.metrics import auroc
from jaxsep.training.bootstrap import Bootstrap, estimate
from jaxsep.training.detecting import Fitted
from jaxsep.training.probing import Prober

CONFIDENCE, RESAMPLINGS = 0.9, 200
_ERROR_RATES = (0.05, 0.1, 0.2, 0.3, 0.5)
_MARGINS = (0.4, 0.3, 0.2, 0.1, 0.05, 0.0)
_SHARES = (1 / 8, 1 / 4, 1 / 2)
_COMPARED = ("detector", "detector_sampling", "probe_slt", "semantic_entropy", "log_likelihood_sum")
_Scores = Float[np.ndarray, " rows"]
_Records = Iterator[dict[str, Any]]


def deployment(
    fitted: Fitted, scores: Mapping[str, _Scores], bootstrap: Bootstrap
) -> dict[str, Any]:
    """`scores` are every method's."""
    prober, (name, labels, known), own = fitted.prober, fitted.outcome, fitted.tested["slt"]
    refined = evidence.refined(own, fitted.measures, fitted.evidence_line)
    risks, refined_risks = calibration.held_out_risks(
        np.stack([own, refined]), labels, known, prober.folds
    )
    sampled = evidence.sampled_risks(name, refined_risks, labels)
    graded, wrong = prober.graded, prober.wrong
    is_testable = len(set(wrong[graded])) == 2
    target = ("wrong", wrong, graded) if is_testable else fitted.outcome

    def quality(values: _Scores) -> np.ndarray:
        return bootstrap.metric(auroc, target[1], values, target[2])

    cascade = []
    for margin in _MARGINS if is_testable else ():
        unsure = evidence.is_unsure(risks, margin)
        found = quality(np.where(unsure, sampled, risks))
        cascade.append({"margin": margin, "sampled": float(unsure.mean()), **estimate(found)})
    curve = {share: quality(fitted.signals.tested("slt", share)) for share in _SHARES}
    curve[1] = quality(scores["detector"])
    trained_on = len(own) * prober.folds.max() / (prober.folds.max() + 1)
    return reliability_and_coverage(prober, fitted.outcome, own, scores, bootstrap) | {
        "form": fitted.form,
        "target": target[0],
        "cascade": cascade,
        "learning": [
            {"questions": round(share * trained_on), **estimate(x)} for share, x in curve.items()
        ],
        "last_doubling": estimate(curve[1] - curve[1 / 2]),
    }


def reliability_and_coverage(
    prober: Prober,
    outcome: calibration.Outcome,
    own: _Scores,
    scores: Mapping[str, _Scores],
    bootstrap: Bootstrap,
) -> dict[str, Any]:
    """Returns how true a detector's risks are, and what abstaining by its `own` scores gains."""
    (name, labels, known), graded, wrong = outcome, prober.graded, prober.wrong
    risks = calibration.held_out_risks(own, labels, known, prober.folds)
    is_testable = len(set(wrong[graded])) == 2
    return {
        "risk_of": name,
        "calibration_error": calibration.calibration_error(risks[known], labels[known]),
        "reliability": list(reliability(risks, labels, known, bootstrap)),
        "coverage": [
            {"method": method, **point}
            for method in _COMPARED
            if is_testable and method in scores
            for point in _coverage(scores[method][graded], wrong[graded])
        ],
        "guarantee": list(guarantee_trials(own[graded], wrong[graded])) if name == "wrong" else [],
        "tested_scores": own.tolist(),
    }


def guarantee_trials(scores: _Scores, wrong: Bool[np.ndarray, " rows"]) -> _Records:
    """Calibrates on resamplings of the rows. For those, the rows themselves are the whole truth."""
    draws = np.random.default_rng(0).choice(len(scores), (RESAMPLINGS, len(scores)))
    for rate in _ERROR_RATES:
        found = [abstention.safe_threshold(scores[x], wrong[x], rate, CONFIDENCE) for x in draws]
        answered = [scores <= threshold for threshold in found if threshold is not None]
        yield {
            "max_error": rate,
            "found": len(answered) / RESAMPLINGS,
            "held": 1 - sum(float(wrong[x].mean() > rate) for x in answered) / RESAMPLINGS,
            "answered": sum(float(x.mean()) for x in answered) / RESAMPLINGS,
        }


def reliability(
    risks: _Scores,
    labels: Bool[np.ndarray, " rows"],
    known: Bool[np.ndarray, " rows"],
    bootstrap: Bootstrap,
) -> _Records:
    bins = np.full(len(risks), -1)
    bins[known] = calibration.bins(risks[known])
    for own in (bins == number for number in np.unique(bins[known])):
        yield {"risk": float(risks[own].mean()), **estimate(bootstrap.mean(labels, own))}


def _coverage(scores: _Scores, wrong: Bool[np.ndarray, " rows"]) -> _Records:
    """Tied answers are kept or refused together."""
    for threshold in np.unique(np.quantile(scores, np.linspace(0.025, 1, 40), method="higher")):
        kept = scores <= threshold
        yield {"answered": float(kept.mean()), "value": float(wrong[kept].mean())}
