"""Fitting a detector's heads on a run, and scoring each row with one that never saw it."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsep.detector import calibration, evidence
from jaxsep.detector.familiarity import familiarity_layers, fit_familiarity
from jaxsep.detector.head import Head
from jaxsep.detector.stored import Parts, keys_of
from jaxsep.probes.folds import distinct
from jaxsep.runs.folder import POSITIONS, Run
from jaxsep.training.crossfit import CrossFit
from jaxsep.training.probing import Prober

METHODS = {"detector": "slt", "detector_tbg": "tbg"}
_DEPTH = 0.75


class Signals:
    """What the default detector reads and learns, for a prober's rows."""

    def __init__(self, prober: Prober, tap: str):
        rows, run = prober.rows, prober.run
        self.prober, self.tap = prober, tap
        self.column = round(_DEPTH * (len(run.layers) - 1))
        self.states = {at: prober.states(at, tap, self.column) for at in POSITIONS}
        self.surprisals = {
            "slt": np.array([-sum(row.log_probs[0]) for row in rows]),
            "tbg": np.array([row.entropy_after_prompt for row in rows]),
        }
        settings = run.manifest["settings"]
        self.disagreements = np.array([evidence.disagreement(row, settings) for row in rows])
        usable = distinct(rows)
        self._fits = {
            at: CrossFit(
                lambda _, at=at: self.states[at],  # type: ignore[misc]
                [self.column],
                self.surprisals[at],
                self.disagreements,
                prober.folds,
                usable,
            )
            for at in POSITIONS
        }

    def head(self, at: str) -> Head:
        """Returns the head that is fitted on every row."""
        return Head.of(self._fits[at].final.ridge)

    def scores(self, head: Head, at: str) -> Float[np.ndarray, " rows"]:
        return np.asarray(head.score(self.states[at][:, None], self.surprisals[at]), float)

    def tested(self, at: str, share: float = 1) -> Float[np.ndarray, " rows"]:
        return self._fits[at].tested(share)


def parts_from_run(run: Run, tap: str, folds: Int[np.ndarray, " rows"]) -> dict[str, Any]:
    """Returns the parts of a detector that say what it was trained on."""
    settings, familiarity = run.manifest["settings"], None
    shown = {"demonstrations": [list(pair) for pair in run.prompt(run.tasks[0]).demonstrations]}
    if run.has_states:
        depth = run.manifest.get("model_layers", max(run.layers))  # it is recorded from format 5
        layers, lengths = familiarity_layers(run.layers, depth), [x.lengths[0] for x in run.rows]
        with run.storage.damage_reported():
            states = np.asarray(run.activations("tbg", layers=layers, tap=tap))
        familiarity = fit_familiarity(layers, states, np.array(lengths), folds)
    return {
        "tap": tap,
        "seen": np.unique(np.array([key for row in run.rows for key in keys_of(row)], np.uint32)),
        "familiarity": familiarity,
        "roles": sorted({role for row in run.rows for role, _ in row.messages}),
        "model": run.manifest["model"],
        "nli": run.manifest["nli"],
        "settings": settings | {"prompt": settings["prompt"] | shown},
    }


class Fitted:
    """A detector of the "default" form, or of the "paper"'s: its probes, calibrated."""

    def __init__(self, signals: Signals, form: str):
        self.signals, self.prober, self.tap, self.form = signals, signals.prober, signals.tap, form
        correct = [row.correct for row in self.prober.rows]
        self.outcome = calibration.Outcome.of(correct, self.prober.design().final.labels)

    @functools.cached_property
    def tested(self) -> dict[str, Float[np.ndarray, " rows"]]:
        if self.form == "paper":
            return {at: self.prober.probing(at, self.tap).tested_logits for at in POSITIONS}
        return {at: self.signals.tested(at) for at in POSITIONS}

    @functools.cached_property
    def measures(self) -> Float[np.ndarray, " rows"]:
        """What a cascade would find by sampling."""
        settings = self.prober.run.manifest["settings"]
        return np.array([evidence.measured(row, settings) for row in self.prober.rows])

    @functools.cached_property
    def evidence_line(self) -> list[float]:
        return evidence.expectation(self.tested["slt"], self.measures)

    def parts(self) -> Parts:
        run, (columns, heads) = self.prober.run, self._heads()
        early, late = (
            calibration.calibrated(heads[at], self.tested[at], *self.outcome[1:])
            for at in POSITIONS
        )
        return Parts(
            head=late,
            early_head=early,
            layers=[run.layers[column] for column in columns],
            risk_of=self.outcome.name,
            entropy_threshold=self.prober.design().final.threshold,
            evidence_line=self.evidence_line,
            **parts_from_run(run, self.tap, self.prober.folds),
        )

    def _heads(self) -> tuple[list[int], dict[str, Head]]:
        """Both read the same layers, so the paper's give no weight to each other's bands."""
        if self.form != "paper":
            return [self.signals.column], {at: self.signals.head(at) for at in POSITIONS}
        probings = {at: self.prober.probing(at, self.tap) for at in POSITIONS}
        bands = {at: range(len(self.prober.run.layers))[x.band()] for at, x in probings.items()}
        columns, heads = sorted({*bands["tbg"], *bands["slt"]}), {}
        for at, band in bands.items():
            probe, first = probings[at].probe(), columns.index(band[0])
            padding = (first, len(columns) - first - len(band)), (0, 0)
            center, weights = (np.pad(x.reshape(len(band), -1), padding) for x in probe[:2])
            heads[at] = Head(center, weights, 0.0, probe.bias)
        return columns, heads
