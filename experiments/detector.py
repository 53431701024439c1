"""How the default detector's form was chosen, and its test on rows that had no part in that.

Forms are compared on folds 0 and 1. With --test, the chosen one is scored on the other three.
"""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run
from jaxsep.cli.main import launch
from jaxsep.detector import calibration
from jaxsep.detector.ridge import fit_ridge
from jaxsep.estimators.table import ESTIMATORS
from jaxsep.report import studies
from jaxsep.report.sections import Section, as_text
from jaxsep.report.table import distinct, pivot, select
from jaxsep.runs.observing import run_scores
from jaxsep.studies.bench import Bench, TaskBench, estimates
from jaxsep.studies.detection import detection
from jaxsep.training.bootstrap import Draws
from jaxsep.training.evaluation import Scores

VALIDATION, TEST = (0, 1), (2, 3, 4)
_LOG_PROBS = "sum mean worst first length"
_ALL_TOKENS = f"{_LOG_PROBS} entropy peak_entropy"
_LAYERS_TRIED = 8


class Form(NamedTuple):
    states: str = "slt"
    tokens: str = "sum"  # features
    teacher: str = "disagreement"  # or an estimator


FORMS = {
    "default": Form(),
    "best_layer": Form("best"),
    "with_tbg": Form("tbg slt"),
    "mean_of_five_layers": Form("band"),
    "with_more_log_probabilities": Form(tokens=_LOG_PROBS),
    "with_next_token_entropies": Form(tokens="sum entropy peak_entropy"),
    "states_alone": Form(tokens=""),
    "all_token_features_alone": Form("", _ALL_TOKENS),
} | {f"taught_by_{name}": Form(teacher=name) for name, x in ESTIMATORS.items() if x.takes_samples}
_TESTED = ("default", "states_alone", "all_token_features_alone")


def define_flags(values: flags.FlagValues) -> None:
    define_run(values)
    flags.DEFINE_boolean("test", False, "Score the default form on the test folds.", values)
    flags.DEFINE_multi_enum(
        "form", None, list(FORMS), "Compare only these with the default.", values
    )


def _inputs(task: TaskBench, form: Form, teachers: Scores) -> list[np.ndarray]:
    """Returns the states [rows, candidates, D], the token features and the target."""
    signals, count, stored = task.signals, len(task.rows), len(task.run.layers)
    band = slice(max(signals.column - 2, 0), signals.column + 3)
    if form.states == "best":
        states = task.states(
            "slt", task.tap, slice(stored // 2, None, max(stored // 2 // _LAYERS_TRIED, 1))
        )
    else:
        read = [
            task.states("slt", task.tap, band).mean(1) if name == "band" else signals.states[name]
            for name in form.states.split()
        ]
        states = np.column_stack(read or [np.zeros(count)])[:, None]
    summaries = [
        {
            "sum": -sum(log_probs),
            "mean": -np.mean(log_probs),
            "worst": -min(log_probs),
            "first": -log_probs[0],
            "length": len(log_probs),
            "entropy": sum(entropies),
            "peak_entropy": max(entropies),
        }
        for log_probs, entropies in ((row.log_probs[0], row.entropies[0]) for row in task.rows)
    ]
    return [
        states,
        np.log1p(np.array([[x[name] for name in form.tokens.split()] for x in summaries])),
        teachers[form.teacher][task.indices] if form.teacher in teachers else signals.disagreements,
    ]


def _predicted(training: list[list[np.ndarray]], own: list[np.ndarray]) -> np.ndarray:
    states, extras, target = map(np.concatenate, zip(*training, strict=True))
    fits = {n: fit_ridge(states[:, n], extras, target) for n in range(states.shape[1])}
    best = min(fits, key=lambda n: fits[n].error)
    return fits[best].predict(own[0][:, best], own[1])


def _compared(bench: Bench, names: Iterable[str]) -> Section:
    found: dict[str, dict[Any, Draws]] = {task.name: {} for task in bench.tasks}
    # By rank, since some estimators have a long tail that would decide a least-squares fit.
    teachers = {name: scipy.stats.rankdata(x) / len(x) for name, x in run_scores(bench.run).items()}
    for name in (x for x in names if FORMS[x].teacher in ("disagreement", *teachers)):
        inputs = {task: _inputs(task, FORMS[name], teachers) for task in bench.tasks}
        for task, own in inputs.items():
            others = [x for other, x in inputs.items() if other is not task]
            for protocol, more in [("in_distribution", []), ("all_tasks", others)][
                : 1 + bool(others)
            ]:
                scores = np.zeros(len(task.rows))
                for held in (task.folds == fold for fold in np.unique(task.folds[task.scored])):
                    scores[held] = _predicted([[x[~held] for x in own], *more], own)[held]
                found[task.name][name, protocol] = task.for_wrong(scores)
            if others:
                found[task.name][name, "other_tasks_pooled"] = task.for_wrong(
                    _predicted(others, own)
                )
    for own_draws in found.values():
        for name, protocol in [key for key in own_draws if key[0] != "default"]:
            gap = own_draws["default", protocol] - own_draws[name, protocol]
            own_draws[f"default_minus_{name}", protocol] = gap
    records = estimates(found, "form", "protocol")
    table = pivot(select(records, task=distinct(records, "task")[-1]), ["form"], "protocol")
    return Section("forms", "AUROC for wrong answers, by form", "", table=table)


def _calibration(bench: Bench) -> Section:
    table = [["Task", "Of a wrong answer", "Of high entropy", "Wrong, calibrated on the others"]]
    for task in bench.tasks:
        scores, high = task.signals.tested("slt"), task.design().final.labels
        risks = [
            calibration.held_out_risks(scores, labels, task.graded, task.folds)
            for labels in (task.wrong, high)
        ]
        outcomes = [task.wrong, high]
        if others := [x for x in bench.tasks if x is not task]:
            pooled = zip(
                *((x.signals.tested("slt"), x.wrong, x.graded) for x in others), strict=True
            )
            head = calibration.calibrated(task.signals.head("slt"), *map(np.concatenate, pooled))
            risks.append(np.asarray(head.risk_of_score(scores)))
            outcomes.append(task.wrong)
        errors = [
            f"{calibration.calibration_error(x[task.scored], y[task.scored]):.3f}"
            for x, y in zip(risks, outcomes, strict=True)
        ]
        table.append([task.name, *errors, "n/a"][:4])
    return Section("calibration", "Expected calibration error", "", table=table)


def main(values: flags.FlagValues) -> None:
    bench = Bench(jaxsep.open_run(values.run), scored_folds=TEST if values.test else VALIDATION)
    chosen = values.form and ["default", *values.form]
    if values.test:
        print(
            as_text(
                [
                    *studies.sections(detection(bench)),
                    _compared(bench, chosen or _TESTED),
                    _calibration(bench),
                ]
            )
        )
    else:
        print(as_text([_compared(bench, chosen or FORMS)]))


if __name__ == "__main__":
    launch("python -m experiments.detector", sys.modules[__name__], sys.argv[1:])
