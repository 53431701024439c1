"""Fitting a sentence head on a run, and scoring each sentence with one that never saw it."""

import functools
import math

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsep.defaults import THRESHOLD
from jaxsep.detector import calibration, joining
from jaxsep.detector.answers import answer_score
from jaxsep.detector.head import Head
from jaxsep.detector.stored import Parts
from jaxsep.errors import InputError
from jaxsep.probes import folds
from jaxsep.runs.folder import Run
from jaxsep.runs.row import StoredSentence
from jaxsep.training.crossfit import CrossFit
from jaxsep.training.detecting import parts_from_run

MIN_CLAIMS = 50
_BySentence = Float[np.ndarray, " S"]
_Outcome = tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]  # labels, and which count


def label_of(sentence: StoredSentence) -> float:
    """Returns what the head learns: people's mark, or else the evidence's risk, or else NaN."""
    labels = sentence["marked"], sentence["evidence_risk"]
    return next((float(x) for x in labels if x is not None), math.nan)


class Sentences:
    """A run's sentences as arrays, in the order of its rows."""

    def __init__(self, run: Run):
        self.run, rows = run, run.rows
        self.row_groups, self.row_folds = folds.split(rows, [row.answer for row in rows])
        self.counts = np.array([len(row.sentences) for row in rows])
        self.groups, self.folds = (x.repeat(self.counts) for x in (self.row_groups, self.row_folds))
        stored = [x for row in rows for x in row.sentences]
        self.is_claim = np.array([x["is_claim"] for x in stored], bool)
        self.has_claims = np.array([own.any() for own in self.by_row(self.is_claim)])
        self.by_people = np.array([x["marked"] is not None for x in stored], bool)
        self.evidence = np.array([x["evidence_risk"] for x in stored], float)
        self.labels = np.array(list(map(label_of, stored)))
        # Samples agree on the question's own words whether or not the model knows the answer. But
        # where most claims are echoes, as with "Is it A or B?", they are the answers.
        echoes = np.array([x["is_echo"] for x in stored], bool) & self.is_claim & ~self.by_people
        if echoes.sum() < self.is_claim.sum() / 2:
            self.labels[echoes] = np.nan
        self.log_probs = [r.log_probs[0][slice(*x["tokens"])] for r in rows for x in r.sentences]
        self.surprisals = np.array([-sum(own) for own in self.log_probs])

    def by_row(self, values: _BySentence) -> list[_BySentence]:
        return np.split(values, self.counts.cumsum()[:-1])

    def answer_scores(self, risks: _BySentence) -> Float[np.ndarray, " rows"]:
        """Returns each answer's score. Where `has_claims` is false it is a high one."""
        pairs = zip(self.by_row(risks), self.by_row(self.is_claim), strict=True)
        return np.array([answer_score(own[is_claim].tolist() or [1]) for own, is_claim in pairs])


class SentenceFit:
    """A ridge regression from each claim's states and surprisal to its label, calibrated.

    Args:
        labels: In place of the sentences' own. NaN leaves one out.
    """

    def __init__(self, sentences: Sentences, tap: str, labels: _BySentence | None = None):
        self.sentences, self.tap, own_folds = sentences, tap, sentences.folds
        self.labels = sentences.labels if labels is None else labels
        self.unsupported = self.labels > THRESHOLD
        self.known = sentences.is_claim & ~np.isnan(self.labels)
        _check_labels(self.labels[self.known], own_folds[self.known])
        fit = CrossFit(
            functools.partial(sentences.run.sentence_states, tap=tap),
            sentences.run.layers,
            sentences.surprisals,
            self.labels,
            own_folds,
            self.known,
            sentences.groups,
        )
        self.final, self.tested_scores = fit.final, fit.tested()

    @functools.cached_property
    def tested_risks(self) -> _BySentence:
        """Each fold is also calibrated on the others. A sentence that claims nothing has 0."""
        inputs = self.tested_scores, self.unsupported, self.known, self.sentences.folds
        return calibration.held_out_risks(*inputs) * self.sentences.is_claim

    @functools.cached_property
    def tested_joined(self) -> _BySentence:
        """The same, joined with the evidence's risks, by weights from the other folds."""
        own, found = self.sentences, self.tested_risks.copy()
        for fold in np.unique(own.folds):
            tested = (own.folds == fold) & own.is_claim & ~np.isnan(own.evidence)
            weights = self._joining(own.folds != fold)
            found[tested] = joining.joined(weights, found[tested], own.evidence[tested])
        return found

    def parts(self) -> Parts:
        own, run = self.sentences, self.sentences.run
        graded = np.array([row.correct is not None for row in run.rows]) & own.has_claims
        wrong = np.array([row.correct is False for row in run.rows])
        outcome = (wrong, graded) if calibration.can_calibrate(wrong[graded]) else None
        scores, head = own.answer_scores(self.tested_risks), Head.of(self.final.ridge)
        return Parts(
            head=calibration.calibrated(head, self.tested_scores, self.unsupported, self.known),
            early_head=self._early_head(outcome),
            layers=[self.final.layer],
            risk_of="wrong" if outcome else "unsupported",
            answer_line=list(calibration.rising_line(scores, *outcome)) if outcome else [1.0, 0.0],
            joining=self._joining(np.ones_like(self.known)),
            **parts_from_run(run, self.tap, own.row_folds),
        )

    def _joining(self, used: Bool[np.ndarray, " S"]) -> list[float]:
        """Only people's marks can tell how far to trust the evidence."""
        own = self.sentences
        used = used & self.known & own.by_people & ~np.isnan(own.evidence)
        if not calibration.can_calibrate(self.unsupported[used]):
            return joining.EVENLY
        inputs = self.tested_risks, own.evidence, self.unsupported
        return joining.fit_joining(*(x[used] for x in inputs))

    def _early_head(self, outcome: _Outcome | None) -> Head:
        """Predicts an answer's share of unsupported sentences from its prompt alone.

        It is calibrated for `outcome`, or without one for that share.
        """
        own, run = self.sentences, self.sentences.run
        counts, bad = (
            np.array(list(map(sum, own.by_row(x))))
            for x in (self.known, self.known & self.unsupported)
        )
        shares, known = bad / np.maximum(counts, 1), counts > 0
        states = np.asarray(run.activations("tbg", layers=[self.final.layer], tap=self.tap))[:, 0]
        entropies = np.array([row.entropy_after_prompt for row in run.rows])
        fit = CrossFit(
            lambda _: states,
            [self.final.layer],
            entropies,
            shares,
            own.row_folds,
            known,
            own.row_groups,
        )
        slope, intercept = calibration.platt(fit.tested(), *(outcome or (shares, known)))
        return Head.of(fit.final.ridge)._replace(slope=slope, intercept=intercept)


def _check_labels(labels: _BySentence, own_folds: Int[np.ndarray, " S"]) -> None:
    if len(labels) < MIN_CLAIMS or len(set(own_folds)) < 3:
        raise InputError(
            f"A sentence head needs at least {MIN_CLAIMS} labelled sentences that claim something, "
            f"on unrelated questions; got {len(labels)}. Label more questions."
        )
    if np.ptp(labels) == 0:
        raise InputError("Every sentence has the same label, so there is nothing to learn.")
