"""`jaxsep.evaluate`: how well each score picks out wrong answers."""

import logging
from typing import Any

from jaxsep import hosts
from jaxsep.api.inputs import ScoreOptions, Wanted, as_run, saved_answers, scores_of_run
from jaxsep.api.results import Results
from jaxsep.errors import InputError
from jaxsep.locks import sole_writer
from jaxsep.report.page import write_report
from jaxsep.runs.folder import RESULTS, Run
from jaxsep.training.evaluation import Evaluation
from jaxsep.training.train import counts_of, current_results, store_results

_log = logging.getLogger(__name__)


def evaluate(run: Any, scores: Any = None, **options: Any) -> Results:
    """Compares scores by how well they pick out wrong answers, with bootstrap intervals.

    For a trained run the detector is among them, and they are added to its results and report.

    Args:
        run: A run or its folder. Or saved rows, in a file, a list or a data frame: each has a
            `question`, its `samples`, and `correct` or else an `answer` with its references in
            `answers`.
        scores: Estimators' names, "all", functions of a row, and dicts that name a function or
            values by id. Higher means less trustworthy. Without any name, the estimators are
            those that take no more model work.
        options: For saved rows `nli`, `clustering` and `grader`, as for `label`. A run needs `nli`
            only if that was a function or an endpoint.
    """
    checked = ScoreOptions.of(scores=scores, **options)
    if (opened := as_run(run)) is not None:
        return _of_run(opened, checked)
    answers = saved_answers(run, checked)
    if all(verdict is None for verdict in answers.correct):
        raise InputError(
            "No row says whether its answer is right. Give each `correct`, or an `answer` with "
            "its references in `answers`."
        )
    return Results(answers.results(Wanted.of(scores).own_scores(answers.rows, run)))


def _of_run(run: Run, options: ScoreOptions) -> Results:
    estimated, own = scores_of_run(run, options)
    if current_results(run) is None:
        if run.storage.read(RESULTS):
            _log.warning("The run has changed since it was trained, so its detector is left out.")
        if not (methods := Evaluation.of_run(run).records({**estimated, **own})):
            raise InputError("The run has no graded answers, so label it with references.")
        return Results(counts_of(run) | {"methods": methods})
    with sole_writer(run.storage, "train"):
        results: Any = current_results(run)
        kept = [x for x in results["methods"] if x["method"] not in own]
        stored = {x["method"] for x in kept if x["target"] == "wrong"}
        if new := {name: x for name, x in estimated.items() if name not in stored} | dict(own):
            results["methods"] = kept + Evaluation.of_run(run).records(new)
            store_results(run, results)
        if hosts.is_first():
            write_report(run)
    return Results(results, run)
