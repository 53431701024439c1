"""`jaxsep.train`: from a run to its detector, or from your own states to a head."""

from typing import Any, Literal

from jaxsep.api.inputs import ScoreOptions, Wanted, as_run, saved_answers, scores_of_run
from jaxsep.api.results import Results
from jaxsep.errors import InputError
from jaxsep.locks import sole_writer
from jaxsep.studies.bench import Bench
from jaxsep.studies.stored import study
from jaxsep.training import elsewhere
from jaxsep.training.train import train_run


class TrainOptions(ScoreOptions, frozen=True):
    tap: str | None = None
    form: Literal["default", "paper"] = "default"
    studies: bool | None = None


def train(run: Any, states: Any = None, **options: Any) -> Results:
    """Fits a detector, and evaluates it by cross-validation beside other scores.

    Args:
        run: A run or its folder, in which the detector and the results are stored. Or, with
            `states`, rows from a model that jaxsep does not run: each has a `question`, the model's
            `answer` and its `samples`, and may have `answers` or `correct`, and `answer_log_probs`.
        states: Of each answer's last token, [rows, D] or [rows, layers, D].
        options: `scores`, `nli`, `clustering` and `grader` as for `evaluate`. For a run also
            `tap`, `form` and `studies`, as the flags of `jaxsep train`.

    Returns:
        The results as records, with the run's `detector`, or the `head` for the states.
    """
    checked = TrainOptions.of(**options)
    if (opened := as_run(run)) is None:
        return _on_states(run, states, checked)
    if states is not None:
        raise InputError("A run has its own states. To use others, pass list(run) as the rows.")
    estimated, own = scores_of_run(opened, checked)
    with sole_writer(opened.storage, "train"):
        results = train_run(opened, {**estimated, **own}, checked.tap, checked.form)
        is_usual = len(opened.tasks) > 1 and opened.has_states and not opened.by_sentence
        if is_usual if checked.studies is None else checked.studies:
            study(Bench(opened, checked.tap))
    return Results(results, opened)


def _on_states(rows: Any, states: Any, options: TrainOptions) -> Results:
    if states is None:
        raise InputError(
            "Expected a run from jaxsep.label, or rows together with their `states`; "
            f"got a {type(rows).__name__} alone."
        )
    if options.tap or options.form != "default" or options.studies:
        raise InputError("tap, form and studies are for a run. Leave them out with `states`.")
    answers = saved_answers(rows, options)
    checked = elsewhere.checked_states(states, answers)
    own = Wanted.of(options.scores).own_scores(answers.rows, rows)
    head, results = elsewhere.train_head(answers, checked, own)
    return Results(results, head=head)
