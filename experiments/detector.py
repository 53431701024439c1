"""How the default detector's form was chosen, and its test on rows that had no part in that.

Forms are compared on folds 0 and 1. With --test, the chosen one is scored on the other three.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run
from jaxsep.cli.main import launch
from jaxsep.detector import calibration
from jaxsep.detector.ridge import fit_ridge
from jaxsep.report import studies
from jaxsep.report.sections import Section, as_text
from jaxsep.report.table import distinct, pivot, select
from jaxsep.studies.bench import Bench, TaskBench, estimates
from jaxsep.studies.detection import detection
from jaxsep.training.bootstrap import Draws

VALIDATION, TEST = (0, 1), (2, 3, 4)
_LOG_PROBS = "sum mean worst first length"
_ALL_TOKENS = f"{_LOG_PROBS} entropy peak_entropy"
# States, token features and target.
FORMS = {
    "default": ("slt", "sum", "disagreement"),
    "target_semantic_entropy": ("slt", "sum", "entropy"),
    "with_tbg": ("tbg slt", "sum", "disagreement"),
    "mean_of_five_layers": ("band", "sum", "disagreement"),
    "with_more_log_probabilities": ("slt", _LOG_PROBS, "disagreement"),
    "with_next_token_entropies": ("slt", "sum entropy peak_entropy", "disagreement"),
    "states_alone": ("slt", "", "disagreement"),
    "all_token_features_alone": ("", _ALL_TOKENS, "disagreement"),
    "tbg_slt_and_log_probabilities_onto_entropy": ("tbg slt", _LOG_PROBS, "entropy"),
}
_TESTED = ("default", "target_semantic_entropy", "states_alone", "all_token_features_alone")


def define_flags(values: flags.FlagValues) -> None:
    define_run(values)
    flags.DEFINE_boolean("test", False, "Score the default form on the test folds.", values)


def _inputs(task: TaskBench, states: str, tokens: str, target: str) -> list[np.ndarray]:
    signals, count = task.signals, len(task.rows)
    band = slice(max(signals.column - 2, 0), signals.column + 3)
    read = [
        task.states("slt", task.tap, band).mean(1) if name == "band" else signals.states[name]
        for name in states.split()
    ]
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
        np.column_stack(read or [np.zeros(count)]),
        np.log1p(np.array([[x[name] for name in tokens.split()] for x in summaries])),
        task.entropies if target == "entropy" else signals.disagreements,
    ]


def _compared(bench: Bench, names: Iterable[str]) -> Section:
    found: dict[str, dict[Any, Draws]] = {task.name: {} for task in bench.tasks}
    for name in names:
        inputs = {task: _inputs(task, *FORMS[name]) for task in bench.tasks}
        for task, own in inputs.items():
            scores = np.zeros(len(task.rows))
            for held in (task.folds == fold for fold in np.unique(task.folds[task.scored])):
                scores[held] = fit_ridge(*(x[~held] for x in own)).predict(*own[:2])[held]
            found[task.name][name, "in_distribution"] = task.for_wrong(scores)
            if others := [x for other, x in inputs.items() if other is not task]:
                fit = fit_ridge(*map(np.concatenate, zip(*others, strict=True)))
                found[task.name][name, "other_tasks_pooled"] = task.for_wrong(fit.predict(*own[:2]))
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
    if values.test:
        print(
            as_text(
                [
                    *studies.sections(detection(bench)),
                    _compared(bench, _TESTED),
                    _calibration(bench),
                ]
            )
        )
    else:
        print(as_text([_compared(bench, FORMS)]))


if __name__ == "__main__":
    launch("python -m experiments.detector", sys.modules[__name__], sys.argv[1:])
