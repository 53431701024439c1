"""What the launchers for sentence heads share: labelling a run, and paired tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from absl import flags

import jaxsep
from experiments.labelled.measuring import print_table
from jaxsep.cli.flags import define_dtype, define_nli, define_required
from jaxsep.data.questions import Question, Task
from jaxsep.defaults import MODEL
from jaxsep.estimators.observed import scores_of_tokens
from jaxsep.report.names import shown
from jaxsep.training.bootstrap import Draws
from jaxsep.training.sentence_fit import Sentences

HEAD = "The sentence head"


def define_run(values: flags.FlagValues, about: str, limit: int | None = None) -> None:
    define_required(values, "data", about)
    define_required(values, "out", "The run folder. What it holds already is not labelled again.")
    flags.DEFINE_string("model", MODEL, "The language model.", values)
    flags.DEFINE_integer("limit", limit, "How many prompts to label.", flag_values=values)
    define_nli(values)
    define_dtype(values)


def labelled(
    values: flags.FlagValues,
    questions: Sequence[Question],
    max_new_tokens: int = 128,
    **prompt: Any,
) -> Sentences:
    """Labels these questions in free form, as `jaxsep label` does, with any parts of a prompt."""
    run = jaxsep.label(
        [Task("data", list(questions))],
        values.out,
        free_form=True,
        written_column="written" if questions[0].written else None,
        max_new_tokens=max_new_tokens,
        **{name: values[name].value for name in ("model", "nli", "limit", "dtype")},
        **prompt,
    )
    return Sentences(run)


def free_scores(log_probs: Sequence[Sequence[float]]) -> dict[str, np.ndarray]:
    return {shown("method", name): x for name, x in scores_of_tokens(log_probs).items()}


def print_paired(
    title: str, scores: Mapping[str, Any], measures: Mapping[str, Callable[[Any], Draws]]
) -> None:
    """Prints each score under each measure, and by how much the first score leads it."""
    draws = {
        name: {x: measure(own) for x, measure in measures.items()} for name, own in scores.items()
    }
    first = next(iter(draws.values()))
    table = {
        name: own | {f"{x}: the first's lead": first[x] - own[x] for x in own if own is not first}
        for name, own in draws.items()
    }
    print_table(title, table)
