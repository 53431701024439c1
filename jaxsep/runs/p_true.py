"""The p(True) baseline (Kadavath et al. 2022): the model says whether its own answer is true."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

from jaxsep.data.prompts import Prompt, Prompter, PromptTemplate
from jaxsep.data.questions import one_line
from jaxsep.probes.folds import opening_key
from jaxsep.runs.folder import Run
from jaxsep.runs.notes import Notes
from jaxsep.runs.row import Row
from jaxsep.runs.saving import save_as_they_come
from jaxsep.sampling.language_model import LanguageModel, Request
from jaxsep.sampling.params import SamplingParams

_EXAMPLES = 10
_READING = SamplingParams(max_new_tokens=1)
_log = logging.getLogger(__name__)


def has_p_true(run: Run) -> bool:
    return any(file.startswith("p_true") for file in run.storage.list("notes"))


def stored_p_true(run: Run) -> list[float] | None:
    """Returns the logarithm of each row's p(True), if all have one."""
    if not has_p_true(run):
        return None
    found = _notes(run, _example_sets(run.rows)).read()
    is_whole = all(row.key in found for row in run.rows)
    return [found[row.key] for row in run.rows] if is_whole else None


def add_p_true(run: Run, model: LanguageModel, save_every: float) -> None:
    example_sets = _example_sets(run.rows)
    notes = _notes(run, example_sets)
    plain = PromptTemplate(drops_end_token=run.prompt(run.tasks[0]).drops_end_token)
    done, prompter = notes.read(), Prompter(plain, model.tokenizer)
    if not (rows := [row for row in run.rows if row.key not in done]):
        return
    prompts = [prompt_for(x, example_sets[x.task], prompter, model.config.context) for x in rows]
    longest = max(len(x.tokens) + len(x.written or ()) for _, x in prompts)
    team = model.plan(min(longest, model.config.context)).team
    _log.info("p(True), after %d examples or more.", min(len(shown) for shown, _ in prompts))
    requests = [
        (row.key, Request(prompt, _READING, name=f"For p(True), question {row.id} of {row.task}"))
        for row, (_, prompt) in team.share(list(zip(rows, prompts, strict=True)))
    ]
    scored = ((key, sum(x.answers[0].log_probs)) for key, x in model.as_completed(requests))
    save_as_they_come(
        scored, notes.write, title="p(True)", total=len(requests), team=team, seconds=save_every
    )


def prompt_for(
    row: Row, example_sets: Sequence[list[Row]], prompter: Prompter, context: int
) -> tuple[list[Row], Prompt]:
    """After the first set that is unrelated to the row, or as much of it as the context holds."""
    unrelated = [[x for x in examples if not _related(x, row)] for examples in example_sets]
    examples = max(unrelated, key=len)
    for count in range(len(examples), -1, -1):
        shown = [f"{_case(x)} {'A' if x.correct else 'B'}" for x in examples[:count]]
        prompt = prompter.continued(prompter.inert("\n".join([*shown, _case(row)])), " A")
        if len(prompt.tokens) + len(prompt.written or ()) <= context:
            break
    return examples[:count], prompt


def _case(row: Row) -> str:
    """As in appendix D.4 of Kossen et al. (2024)."""
    samples = "\n".join(row.samples)
    return (
        f"Question: {one_line(row.question)}\nBrainstormed Answers: {samples}\n"
        f"Possible answer: {row.answer}\nIs the possible answer:\nA) True\nB) False\n"
        "The possible answer is:"
    )


def _related(first: Row, second: Row) -> bool:
    same_passage = first.passage is not None and first.passage == second.passage
    return same_passage or opening_key(first) == opening_key(second)


def _example_sets(rows: Sequence[Row]) -> dict[str, list[list[Row]]]:
    """Each task's first graded rows, and the next ones, which are the examples for those."""
    sets = {}
    for task, own in itertools.groupby(rows, lambda row: row.task):
        graded = [row for row in own if row.correct is not None]
        sets[task] = [graded[:_EXAMPLES], graded[_EXAMPLES : 2 * _EXAMPLES]]
    return sets


def _notes(run: Run, example_sets: dict[str, list[list[Row]]]) -> Notes:
    shown: Any = [(x.key, x.correct) for sets in example_sets.values() for s in sets for x in s]
    return Notes(run.storage, "p_true", shown)
