"""The p(True) baseline (Kadavath et al. 2022): the model says whether its own answer is true."""

import collections
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.data.questions import one_line
from jaxsep.errors import require_finite
from jaxsep.models import decoder_loading
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, DecoderConfig, Sites
from jaxsep.models.layers import resolve_dtype
from jaxsep.probes.folds import wording_key
from jaxsep.runs import planning
from jaxsep.runs.folder import Row, Run
from jaxsep.runs.manifest import Resources
from jaxsep.runs.notes import Key, Notes
from jaxsep.runs.saving import save_as_they_come
from jaxsep.sampling import scoring
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.packing import NO_SEED, Prompt, check_fits, shared_length
from jaxsep.sampling.state import Decoding

_EXAMPLES = 10
_READING = Decoding(1, 1, Choice(temperature=0), Sites((), ()))
_log = logging.getLogger(__name__)


def has_p_true(run: Run) -> bool:
    return any(file.startswith("p_true") for file in run.storage.list("notes"))


def stored_p_true(run: Run) -> Float[np.ndarray, " rows"] | None:
    """1 - p(True) of each row, if all have one."""
    if not has_p_true(run):
        return None
    found = _notes(run, _example_sets(run.rows)).read()
    is_whole = all(row.key in found for row in run.rows)
    return np.array([-np.expm1(found[row.key]) for row in run.rows]) if is_whole else None


def add_p_true(run: Run, model: Checkpoint, resources: Resources) -> None:
    example_sets = _example_sets(run.rows)
    notes, config = _notes(run, example_sets), decoder_loading.read_config(model)
    plain = PromptTemplate(drops_end_token=run.prompt(run.tasks[0]).drops_end_token)
    done, prompter = notes.read(), Prompter(plain, model.tokenizer)
    by_prefix = collections.defaultdict(list)
    for row in run.rows:
        if row.key not in done:
            examples, prompt = prompt_for(row, example_sets[row.task], prompter, config)
            by_prefix[tuple(example.key for example in examples)].append((row.key, prompt))
    if not by_prefix:
        return
    dtype = resolve_dtype(run.manifest["settings"]["dtype"])
    batches = [[prompt for _, prompt in jobs] for jobs in by_prefix.values()]
    plan = planning.plan(model.name, Decoder(config), dtype, batches, _READING, resources)
    _log.info("p(True), after %d examples or more.", min(map(len, by_prefix)))
    decoder = decoder_loading.load_decoder(model, dtype, plan.team.devices)
    own = [plan.team.share(jobs) for jobs in by_prefix.values()]

    def scored() -> Iterator[tuple[Key, float]]:
        for jobs in own:
            prompts = [prompt for _, prompt in jobs]
            for index, found in scoring.score(decoder, prompts, _READING, plan.decoding_memory):
                require_finite("The model", f"p(True) in {jobs[index][0][0]}", found.log_probs)
                yield jobs[index][0], float(found.log_probs.sum())

    total, seconds = sum(map(len, own)), resources.save_every
    save_as_they_come(
        scored(), notes.write, title="p(True)", total=total, team=plan.team, seconds=seconds
    )


def prompt_for(
    row: Row, example_sets: Sequence[list[Row]], prompter: Prompter, config: DecoderConfig
) -> tuple[list[Row], Prompt]:
    """After the first set that is unrelated to the row, or as much of it as the context holds."""
    unrelated = [[x for x in examples if not _related(x, row)] for examples in example_sets]
    examples = max(unrelated, key=len)
    for count in range(len(examples), -1, -1):
        shown = [f"{_case(x)} {'A' if x.correct else 'B'}" for x in examples[:count]]
        text = prompter.inert("\n".join([*shown, _case(row)]))
        tokens = np.array(prompter.encode(f"{text} A"), np.int32)
        if len(tokens) <= config.context:
            break
    given = len(tokens) - shared_length(tokens, np.array(prompter.encode(text)))
    prompt = Prompt(tokens, NO_SEED, given)
    check_fits(prompt, 0, config, f"For p(True), question {row.id} of {row.task}")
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
    return same_passage or wording_key(first.question) == wording_key(second.question)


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
