"""The arguments that `train` and `evaluate` share: a run or saved rows, and the scores to show."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.arguments import Arguments
from jaxsep.data.files import SUFFIXES
from jaxsep.data.frames import as_records
from jaxsep.data.readers import read_records
from jaxsep.defaults import NLI
from jaxsep.errors import InputError
from jaxsep.estimators.table import ESTIMATORS, Choice
from jaxsep.functions import check_arguments, name_of
from jaxsep.runs.folder import Run, open_run
from jaxsep.runs.observing import Observer, run_scores
from jaxsep.semantics import judges
from jaxsep.training.elsewhere import SavedAnswers
from jaxsep.training.evaluation import TRAINED, Scores


class ScoreOptions(Arguments, frozen=True):
    scores: Any = None
    nli: Any = None
    # The rest are for saved rows. A run has its own.
    clustering: Literal["values", "entailment"] | None = None
    grader: Literal["values", "f1"] | Callable[..., Any] | None = None


class Wanted(NamedTuple):
    """The estimators that were asked for, if any were, and the user's own scores by name."""

    choice: Choice | None
    own: dict[str, Any]

    @classmethod
    def of(cls, scores: Any) -> Wanted:
        is_several = np.iterable(scores) and not isinstance(scores, str | Mapping)
        words: list[str] = []
        own: list[tuple[Any, Any]] = []
        for item in scores if is_several else [] if scores is None else [scores]:
            if isinstance(item, str):
                words.append(item)
            elif isinstance(item, Mapping):
                own += item.items()
            elif callable(item):
                own.append((name_of(item), item))
            else:
                raise InputError(
                    "Expected scores as estimators' names, functions of a row, or a dict such as "
                    f"{{'mine': function_or_values}}; got {item!r:.60}."
                )
        names = [str(name) for name, _ in own]
        for name, (_, score) in zip(names, own, strict=True):
            if name in (*ESTIMATORS, *TRAINED) or names.count(name) > 1:
                raise InputError(f"Two scores are called {name}. Name yours: {{'mine': ...}}.")
            if callable(score):
                check_arguments(score, "a score", "row")
        given = dict(zip(names, (score for _, score in own), strict=True))
        return cls(Choice.of(words) if words else None, given)

    def own_scores(self, rows: Sequence[Mapping[str, Any]], given: Any = None) -> Scores:
        """`given` is what the rows came from. A run is shuffled, so its values need keys."""
        return {name: _values(name, score, rows, given) for name, score in self.own.items()}


def _in_order(name: str, score: Any, rows: Sequence[Any], given: Any) -> list[Any]:
    """Returns a score's value for each row."""
    if callable(score):
        return list(map(score, rows))
    keyed = dict(score.items()) if hasattr(score, "items") else {}
    for field in ("id", "question"):
        keys = [row.get(field) for row in rows]
        if all(isinstance(x, str) and x in keyed for x in keys) and len(set(keys)) == len(keys):
            return [keyed[key] for key in keys]
    if isinstance(rows, Run) or isinstance(score, str | Mapping) or not np.iterable(score):
        raise InputError(
            f"Expected the score {name} as a function of a row, or as a value for each row's id or "
            "question, such as frame.set_index('id')['score']. A run's rows are shuffled."
        )
    if keyed and hasattr(given, "reset_index") and list(keyed) != list(dict.fromkeys(given.index)):
        raise InputError(f"The score {name} has another index than the rows. Reindex it.")
    return list(score)


def _values(name: str, score: Any, rows: Sequence[Any], source: Any) -> Float[np.ndarray, " rows"]:
    if len(given := _in_order(name, score, rows, source)) != len(rows):
        raise InputError(f"The score {name} has {len(given)} values, for {len(rows)} rows.")
    values = np.full(len(rows), np.nan)
    for number, value in enumerate(given):
        with contextlib.suppress(TypeError, ValueError):
            values[number] = np.nan if isinstance(value, str) else float(value)
        if np.isnan(values[number]):
            raise InputError(
                f"Expected a number from the score {name}; got {value!r:.60} for row {number}."
            )
    return values


def as_run(data: Any) -> Run | None:
    """Returns the run that `data` is or names. None means rows, or a file of them."""
    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, Run) else None
    path = os.path.expanduser(data)
    is_file = os.path.isfile(path) or (path.lower().endswith(SUFFIXES) and not os.path.isdir(path))
    return None if is_file else open_run(data)


def scores_of_run(run: Run, options: ScoreOptions) -> tuple[Scores, Scores]:
    """Returns the estimators' scores and the user's own. It first does any work that they need."""
    if options.clustering or options.grader:
        raise InputError("A run has its own clustering and grader. Give them to jaxsep.label.")
    if not run.rows:
        raise InputError(f"{run.storage.path} has no labelled rows yet.")
    wanted = Wanted.of(options.scores)
    own = wanted.own_scores(run)
    if wanted.choice:
        Observer(run, nli=_same_judge(run, options.nli)).add(wanted.choice)
    return run_scores(run, wanted.choice), own


def _same_judge(run: Run, nli: Any) -> judges.Source | None:
    if nli is None:
        return None
    source = judges.given_source(judges.as_judge(nli, run.manifest["settings"]["dtype"]))
    if source.identity["revision"] != (stored := run.manifest["nli"])["revision"]:
        raise InputError(f"The run's entailment came from {stored['name']}. Give that as nli.")
    return source


def saved_answers(data: Any, options: ScoreOptions) -> SavedAnswers:
    if isinstance(data, str | os.PathLike):
        records = list(read_records(os.fspath(data), "question", "messages"))
        rows = [record.fields for record in records]
    else:
        rows, records = as_records(data, "with a question, its answer and its samples", start=0)
    choice, nli = Wanted.of(options.scores).choice, NLI if options.nli is None else options.nli
    rules = options.clustering or "values", options.grader or "values"
    return SavedAnswers(rows, records, choice, nli, *rules)
