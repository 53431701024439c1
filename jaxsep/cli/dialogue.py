"""Score dialogues turn by turn, and flag answers that conflict with earlier ones.

Without --model it audits the answers in the file. With it, the model gives whatever answers and
samples are missing. Without --data, it converses at the terminal.
"""

import dataclasses
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from absl import flags
lazy import jax
lazy from tqdm import tqdm

import jaxsep
from jaxsep.cli import label
from jaxsep.cli.flags import (
    define_clustering,
    define_dtype,
    define_model_url,
    define_nli,
    define_threshold,
    keywords_of,
    loaded_judge,
)
from jaxsep.cli.output import Records, define_outputs, written_records
from jaxsep.cli.process import converse, print_records, tell
from jaxsep.cli.unused import note_unused
from jaxsep.data.dialogues import Dialogue, Turn, read_dialogues
from jaxsep.defaults import MODEL
from jaxsep.errors import InputError
from jaxsep.inert import printable
lazy from jaxsep.dialogue.conversation import Conversation
lazy from jaxsep.dialogue.scoring import check_options
lazy from jaxsep.dialogue.speaker import Speaker
lazy from jaxsep.report.audit import Audit
lazy from jaxsep.runs.options import SAMPLING, LabelOptions
lazy from jaxsep.sampling.endpoint import endpoint_or
lazy from jaxsep.sampling.hosted_model import HostedModel

_TURNS_AT_ONCE = 256  # on a CPU; an accelerator takes more


def define_flags(values: flags.FlagValues) -> None:
    about = "A file of dialogues: turns, OpenAI-style messages, QuAC, or a table with a turn a row."
    flags.DEFINE_string("data", None, about, values)
    flags.register_validator("data", lambda _: values["data"].present < 2, "give one file", values)
    flags.DEFINE_string("model", None, f"The language model. At the terminal, {MODEL}.", values)
    define_model_url(values)
    about = "Ignore the file's answers and samples, and let the model give them."
    flags.DEFINE_boolean("regenerate", False, about, values)
    flags.DEFINE_string("context", None, "At the terminal: a passage to talk about.", values)
    define_outputs(values)
    about = "plain is the paper's form: all of memory, and NLI contradiction alone."
    flags.DEFINE_enum("memory", "retrieved", ["retrieved", "plain"], about, values)
    define_scoring(values)


def define_scoring(values: flags.FlagValues) -> None:
    define_nli(values)
    flags.DEFINE_float("penalty", 0.1, "The weight of a conflicting sample.", 0, 1, values)
    define_threshold(values)
    define_clustering(values)
    label.define_sampling(values)
    define_dtype(values)
    label.define_mesh(values)


def _options_of(values: flags.FlagValues) -> LabelOptions:
    given = label.keywords(values)
    return LabelOptions.of(**{name: given[name] for name in (*SAMPLING, *label.PROMPT)})


def conversation_of(values: flags.FlagValues, model: str | None, **more: Any) -> Conversation:
    options = _options_of(values)
    given = {name: getattr(options.settings, name) for name in SAMPLING}
    names = "long_form", "free_form", "penalty", "threshold", "clustering", "dtype", "thinking"
    given |= {name: getattr(values, name) for name in names} | options.prompt_parts
    given |= keywords_of(values, ("model_url", "concurrency"))

    check_options(
        values.penalty, values.threshold, more.get("memory", "retrieved")
    )  # before loading
    return jaxsep.Conversation(
        model, loaded_judge(values), mesh=label.mesh_of(values), **given | more
    )


def main(values: flags.FlagValues) -> None:
    endpoint_or("model", values.model, values.model_url, values.concurrency)  # checks them
    page = Audit(values.report)
    for record in _from_file(values) if values.data else _from_terminal(values):
        page.add(record)
    if values.report:
        tell(f"Report: {page.write()}")


def _from_file(values: flags.FlagValues) -> Iterator[dict[str, Any]]:
    dialogues = read_dialogues(values.data)
    dialogues = [x.unanswered() for x in dialogues] if values.regenerate else dialogues
    if values.context:
        raise InputError("--context is for the terminal. In a file, each dialogue has its own.")
    if values.model is None:
        dialogues = [dialogue.without_last_word() for dialogue in dialogues]
    for dialogue in dialogues if values.model is None else ():
        if lacking := [n for n, turn in enumerate(dialogue.turns, 1) if turn.answer is None]:
            raise InputError(
                f"{dialogue.where}: Turn {lacking[0]} of dialogue {dialogue.id} has no answer. "
                "Give a --model."
            )
    if values.model:
        _check_room(values, values.model, dialogues)
    return written_records(values, dialogues, lambda start: _scored(values, dialogues[start:]))


def _scored(values: flags.FlagValues, dialogues: list[Dialogue]) -> Iterator[Records]:
    """Yields the records of each dialogue."""
    conversation = conversation_of(values, values.model, memory=values.memory)
    speaker, scorer = conversation.speaker, conversation.scorer
    if not speaker:
        note_unused(values, (*SAMPLING, *label.PROMPT, "mesh"), "without --model")
        if count := sum(bool(dialogue.context) for dialogue in dialogues):
            tell(f"{count} dialogues have a context, which is not read. `jaxsep check` reads it.")
    size = _TURNS_AT_ONCE * (1 if jax.default_backend() == "cpu" else 16)
    with tqdm(desc="Scoring", total=sum(len(x.turns) for x in dialogues), unit="turn") as bar:
        for batch in _batches(dialogues, size):
            records = iter(scorer.score_dialogues(speaker.complete(batch) if speaker else batch))
            for dialogue in batch:
                bar.update(len(dialogue.turns))
                yield list(itertools.islice(records, len(dialogue.turns)))


def _check_room(values: flags.FlagValues, model: str, dialogues: list[Dialogue]) -> None:
    endpoint = endpoint_or("model", model, values.model_url, values.concurrency)
    opened = HostedModel(endpoint) if values.model_url else jaxsep.LanguageModel(model)
    Speaker(opened, _options_of(values).settings, values.thinking).check(dialogues)


def _batches(dialogues: list[Dialogue], size: int) -> Iterator[list[Dialogue]]:
    batch, turns = [], 0
    for number, dialogue in enumerate(dialogues, 1):
        batch.append(dialogue)
        if (turns := turns + len(dialogue.turns)) >= size or number == len(dialogues):
            yield batch
            batch, turns = [], 0


def _from_terminal(values: flags.FlagValues) -> Iterator[dict[str, Any]]:
    model = values.model or MODEL
    note_unused(values, ["regenerate", "out"], "without --data")
    if values.context:
        _check_room(values, model, [Dialogue("1", [Turn("?")], values.context)])
    conversation = conversation_of(values, model, memory=values.memory, context=values.context)
    for turn in converse(conversation.ask):
        shown = ["(The reply ended before any answer.)" if turn.answer is None else turn.answer]
        shown += ["  the token limit cut this answer"] * turn.truncated
        entropy = "" if turn.semantic_entropy is None else f", entropy {turn.semantic_entropy:.2f}"
        shown.append(f"  risk {turn.risk:.2f}{entropy}")
        if turn.conflicts_with:
            shown.append(f"  conflicts with turn {turn.conflicts_with}: {turn.earlier_sentence}")
        lines = (line for text in shown for line in text.splitlines())
        print("\n".join(map(printable, lines)), file=sys.stderr)
        record = {"dialogue": "1", **dataclasses.asdict(turn)}
        print_records([] if sys.stdout.isatty() else [record])
        yield record
