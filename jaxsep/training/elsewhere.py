"""Saved answers of a model that jaxsep does not run: their evaluation, and a head for them."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep.data.passages import joined_passages
from jaxsep.data.questions import Question
from jaxsep.data.records import Record
from jaxsep.data.saved_samples import SavedRow, read_saved_row
from jaxsep.detector import calibration, evidence
from jaxsep.detector.head import Head
from jaxsep.errors import InputError
from jaxsep.estimators.saved_samples import Measuring
from jaxsep.estimators.table import Choice
from jaxsep.probes import folds, targets
from jaxsep.probes.training import Design
from jaxsep.semantics.grading import grade_reply
from jaxsep.semantics.judges import AnyJudge, as_judge
from jaxsep.semantics.own_grader import FunctionGrader
from jaxsep.training.crossfit import CrossFit
from jaxsep.training.evaluation import Evaluation, Scores, counts

_VERDICTS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_log = logging.getLogger(__name__)


class SavedAnswers:
    """Rows with their grades. The judge reads them only once their scores are asked for."""

    def __init__(
        self,
        rows: Sequence[Mapping[str, Any]],
        records: Sequence[Record],
        choice: Choice | None,
        nli: AnyJudge,
        clustering: str,
        grader: str | Callable[..., Any],
    ):
        if not rows:
            raise InputError("There are no rows.")
        self.rows, self.records, self._nli = rows, records, nli
        self.saved = list(map(read_saved_row, records))
        self.rule = grader if isinstance(grader, str) else "values"
        self._measuring = Measuring(self.saved, choice or Choice.of(None), clustering=clustering)
        own = None if isinstance(grader, str) else FunctionGrader(grader)
        grades_all = not any(map(_references, records))
        pairs = list(zip(records, self.saved, strict=True))
        self.correct = [
            _grade(record, saved, own or self.rule, grades_all) for record, saved in pairs
        ]
        self.questions = [Question("", x.question, context=_context(y)) for y, x in pairs]

    @functools.cached_property
    def scores(self) -> Scores:
        """Semantic entropy and the chosen estimators, with NaN where a row has no score."""
        found = list(self._measuring.fields(as_judge(self._nli)))
        names = dict.fromkeys(["semantic_entropy", *self._measuring.names])
        return {name: np.array([row.get(name) for row in found], float) for name in names}

    @functools.cached_property
    def kept(self) -> list[int]:
        """The rows that have an entropy, which are those that all scores are compared on."""
        if not (kept := np.flatnonzero(~np.isnan(self.scores["semantic_entropy"])).tolist()):
            raise InputError("No row has a semantic entropy, since all samples are missing.")
        return kept

    def results(
        self, own: Scores, trained: Scores | None = None, is_high: Any = None
    ) -> dict[str, Any]:
        """Evaluates all scores. Those in `trained`, and `is_high`, are for the kept rows alone."""
        scores = {name: x[self.kept] for name, x in {**self.scores, **own}.items()}
        for name, own_scores in scores.items():
            if len(lacking := np.flatnonzero(np.isnan(own_scores))):
                first = self.records[self.kept[lacking[0]]].where
                _log.warning(
                    "%d rows lack what %s needs. The first is %s.", len(lacking), name, first
                )
        correct = [self.correct[n] for n in self.kept]
        groups, _ = folds.grouped([self.questions[n] for n in self.kept])
        methods = Evaluation(groups, correct, is_high).records({**(trained or {}), **scores})
        return counts(correct) | {"methods": methods, "left_out": len(self.rows) - len(correct)}


def checked_states(states: Any, answers: SavedAnswers) -> Float[np.ndarray, "rows *layers D"]:
    """Refuses states and rows that no head can be fitted on, before the judge reads any."""
    try:
        array = np.asarray(states, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Expected states as one array of numbers: {error} From PyTorch, give "
            "states.detach().float().cpu().numpy()."
        ) from None
    if array.ndim not in (2, 3) or len(array) != len(answers.rows) or not array.size:
        raise InputError(
            f"Expected states [rows, D] or [rows, layers, D] for {len(answers.rows)} rows; "
            f"got {array.shape}."
        )
    has_log_probs = any(saved.answer_log_probs for saved in answers.saved)
    for record, saved, own in zip(answers.records, answers.saved, array, strict=True):
        if not np.isfinite(own).all():
            raise record.error("its states are not all finite.")
        if saved.answer is None:
            raise record.error("no answer. Give the reply whose states these are as `answer`.")
        if has_log_probs and not saved.answer_log_probs:
            raise record.error("no answer_log_probs, which other rows have.")
    folds.split(answers.questions)
    return array


def train_head(
    answers: SavedAnswers, states: Float[np.ndarray, "rows *layers D"], own: Scores
) -> tuple[Head, dict[str, Any]]:
    """Returns a calibrated head that takes states of this shape, and its results."""
    kept, entropies = answers.kept, answers.scores["semantic_entropy"][answers.kept]
    saved, questions = [answers.saved[n] for n in kept], [answers.questions[n] for n in kept]
    design = Design.of(targets.high_entropy(entropies), folds.split(questions)[1])
    by_layer = states.reshape(len(states), -1, states.shape[-1])
    fit = CrossFit(
        lambda layer: by_layer[kept, layer],
        range(by_layer.shape[1]),
        np.array([-sum(row.answer_log_probs or [0.0]) for row in saved]),
        np.array([_disagreement(row, answers.rule) for row in saved]),
        design.folds,
        folds.distinct(questions),
    )
    outcome = calibration.Outcome.of([answers.correct[n] for n in kept], design.final.labels)
    layer, head = fit.final.layer, Head.of(fit.final.ridge)
    whole = np.zeros((2, *by_layer.shape[1:]), np.float32)
    whole[:, layer] = fit.final.ridge.center, fit.final.ridge.weights
    center, weights = whole.reshape(2, *states.shape[1:])
    head = head._replace(center=center, weights=weights)
    head = head if saved[0].answer_log_probs else head._replace(surprisal_weight=0.0)
    scores, (name, labels, known) = fit.tested(), outcome
    risks = calibration.held_out_risks(scores, labels, known, design.folds)
    about = {
        "risk_of": name,
        "layer": layer,
        "calibration_error": calibration.calibration_error(risks[known], labels[known]),
        "tested_risks": list(
            map(dict(zip(kept, risks.tolist(), strict=True)).get, range(len(states)))
        ),
    }
    results = answers.results(own, {"detector": scores}, design.tested_labels)
    calibrated = calibration.calibrated(head, scores, labels, known)
    return calibrated, results | {"folds": len(design.outer), "detector": about}


def _disagreement(row: SavedRow, grader: str) -> float:
    assert row.answer is not None
    return evidence.share_against(row.question, [row.answer, *row.samples.replies], grader)


def _context(record: Record) -> str | None:
    return record.as_text(joined_passages(record.get("context")), "context") or None


def _references(record: Record) -> list[str]:
    given = record.items("answers.text") or record.items("answers")  # the former is SQuAD's
    return list(filter(None, (record.as_text(x, "reference") for x in given)))


def _grade(
    record: Record, saved: SavedRow, grader: str | FunctionGrader, grades_all: bool
) -> bool | None:
    if isinstance(grader, str) and (said := record.text("correct").lower()):
        if said not in _VERDICTS:
            raise record.error(f"expected correct as true or false; got {said!r:.60}.")
        return _VERDICTS[said]
    references = _references(record)
    if saved.answer is None or not (references or grades_all):
        return None
    if isinstance(grader, str):
        return grade_reply(grader, saved.answer, references, saved.question)
    return grader.grade([(saved.question, references, saved.answer.text)])[0]
