"""The results of a run by sentence, from its cross-validated risks."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep.detector import calibration
from jaxsep.estimators.observed import scores_of_tokens
from jaxsep.kernels.metrics import auroc
from jaxsep.training.bootstrap import Bootstrap, estimate
from jaxsep.training.deployment import reliability
from jaxsep.training.evaluation import Evaluation, Scores
from jaxsep.training.sentence_fit import SentenceFit


def sentence_results(fit: SentenceFit, others: Scores) -> dict[str, Any]:
    own, known, risks = fit.sentences, fit.known, fit.tested_risks
    bootstrap = Bootstrap(own.groups)
    scores = {"detector": risks}
    if own.by_people[known].all() and (support := _support(fit)):  # or else it is the label
        scores |= support | {"joined": fit.tested_joined}
    scores |= scores_of_tokens(own.log_probs)
    methods = [
        {"method": method, "target": "unsupported", "metric": "auroc"}
        | estimate(bootstrap.metric(auroc, fit.unsupported, values, known))
        for method, values in scores.items()
    ]
    return {
        "folds": int(own.row_folds.max() + 1),
        "sentences": {
            "claims": int(known.sum()),
            "unsupported": int(fit.unsupported[known].sum()),
            "by_people": int(own.by_people[known].sum()),
        },
        "methods": methods + _for_wrong_answers(fit, others),
        "detector": {
            "layer": fit.final.layer,
            "calibration_error": calibration.calibration_error(
                risks[known], fit.unsupported[known]
            ),
            "reliability": list(reliability(risks, fit.unsupported, known, bootstrap)),
            "tested_risks": [x.round(4).tolist() for x in own.by_row(risks)],
        },
    }


def _support(fit: SentenceFit) -> dict[str, Float[np.ndarray, " S"]]:
    """Returns the evidence's risks under their name, if every claim has one."""
    own = fit.sentences
    name = "sample_support" if any(row.samples for row in own.run.rows) else "passage_support"
    return {} if np.isnan(own.evidence[own.is_claim]).any() else {name: np.nan_to_num(own.evidence)}


def _for_wrong_answers(fit: SentenceFit, others: Scores) -> list[dict[str, Any]]:
    own, by_sentence = fit.sentences, {"detector": fit.tested_risks} | _support(fit)
    scores = {name: own.answer_scores(risks) for name, risks in by_sentence.items()}
    return Evaluation.of_run(own.run).records({**scores, **others})
