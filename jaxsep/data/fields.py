"""From records to questions: which fields are read, and a warning about what is not."""

import collections
import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxsep.data import multiple_choice, published
from jaxsep.data.messages import before_reply, chat_field, chat_of, last_question
from jaxsep.data.multiple_choice import KEY_NAMES, Key, Options
from jaxsep.data.passages import joined_passages
from jaxsep.data.questions import Messages, Question, digest
from jaxsep.data.records import Record, is_empty, plain_name
from jaxsep.errors import InputError

_ANSWER_NAMES = re.compile(r"(answer|reference)(s|\(s\)|[_.]?\d*)")
_ALIASES = ("aliases", "answer_aliases")
_FINAL_ANSWER = re.compile(r"(?<!\S)#### *([^#\n]+)\Z")  # ends a worked solution in GSM8K
_MATTERS = re.compile(  # the last word of a name
    r"(.*_)?(answer|alias(es)?|reference|gold|truth|choice|option|distractor|candidate|ending"
    r"|context|ctx|passage|paragraph|document|article|story|evidence|body|table|image"
    r"|message|system|tool)s?"
    r"(_?\d+|_[a-z])?"
)
_LAST_REPLIES = "the assistant's reply at the end of a chat, which the model gives anew"
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Columns:
    """Fields that do not have the usual names. A published schema needs none."""

    question: str | None = None
    answer: str | None = None
    context: str | None = None
    id: str | None = None


def questions_of(
    records: Iterable[Record], columns: Columns, source: str | None = None
) -> list[Question]:
    """Reads a question from each record, and logs what it leaves out.

    Args:
        source: The file or data set that the records are from. None for those from Python.
    """
    flagged = [name for name in dataclasses.astuple(columns) if name]
    rows: list[Record] = []
    seen: set[tuple[str, str]] = set()
    skipped: collections.Counter[str] = collections.Counter()
    unread: dict[str, None] = {}  # in the file's order
    own, unseen = None, set(flagged)
    for record in records:
        if (schema := published.schema_of(record)) and not any(map(record.has, flagged)):
            for row in schema(record, skipped):
                if (key := (row.text("id"), row.text("question"))) in seen:
                    skipped["repeats of a question"] += 1  # TriviaQA's, for each kind of evidence
                else:
                    seen.add(key)
                    rows.append(row)
            continue
        own, unseen = record, {name for name in unseen if not record.has(name)}
        row, others = _standard(record, columns)
        skipped.update([_LAST_REPLIES] * row.fields["has_reply"])
        rows.append(row)
        unread |= dict.fromkeys(others)
    if own and unseen:
        raise own.error(f"no field {min(unseen)!r}. Its fields are {list(own.fields)[:10]}.")
    questions = list(_questions(rows))
    if skipped:
        counts = " and ".join(f"{what} ({count:,})" for what, count in skipped.items())
        _log.warning("%s: skipped %s.", source or "Questions", counts)
    bare = [row.where for row in rows if not row.fields.get("has_options")]
    if 0 < len(bare) < len(rows):
        _log.warning(
            "%s has no options, though other rows do. Rows without them: %d.", bare[0], len(bare)
        )
    _warn_of_unread(list(unread), questions, source)
    return questions


def _warn_of_unread(names: list[str], questions: list[Question], source: str | None) -> None:
    if source and names and not any(question.answers for question in questions):
        _log.warning(
            "%s: no references were found, and the columns %s are not used. "
            "--answer_column names the one that holds them.",
            source,
            names[:20],
        )
    elif names := [name for name in names if _MATTERS.fullmatch(plain_name(name))]:
        _log.warning(
            "%s: the fields %s are not read. --answer_column and --context_column name others.",
            source or "Questions",
            names[:20],
        )


def _standard(record: Record, columns: Columns) -> tuple[Record, list[str]]:
    """The record with the fields id, question, answers and context, and the fields left over."""
    asked = columns.question or "question"
    field, chat = _chat(record, asked)
    if not (chat or record.has(asked)):
        if record.has("messages"):
            raise record.error("expected messages as a JSON list, each with a role and a content.")
        raise record.error(
            f"no question. Its fields are {list(record.fields)[:10]}; "
            "--question_column names the one to read."
        )
    context, name = columns.context or "context", columns.id or "id"
    given = last_question(chat) if chat else record.get(f"{asked}.stem", asked)  # ARC nests it
    question, used = record.as_text(given, "question"), [asked, field, context, name]
    used += ["system"] * bool(chat)
    flagged = [plain_name(x) for x in dataclasses.astuple(columns) if x]
    if question and not columns.question and "body" not in flagged and record.has("body"):
        question = f"{record.text('body')} {question}"  # a word problem, as in SVAMP
        used.append("body")
    options = multiple_choice.options_of(record)
    if options and not _are_options(options, record, columns):
        options = None
    answers, answer_fields = _answers(record, columns, options)
    if options and question:
        question = options.added_to(question)
        answers = [Key(record, options, x) for x in answers if not is_empty(x)]
        used += options.fields
    if answers and not columns.answer:
        answers += [alias for field in _ALIASES for alias in record.items(field)]
        used += _ALIASES
    read = {plain_name(y) for x in (*used, *answer_fields) for y in (x, x.partition(".")[0])}
    unread = [x for x, v in record.fields.items() if plain_name(x) not in read and not is_empty(v)]
    passages = joined_passages(record.get(context))
    fields = {"id": record.get(name), "question": question, "answers": answers, "context": passages}
    marks = {"has_options": bool(options), "has_reply": bool(chat) and chat[-1][0] == "assistant"}
    return Record(record.where, fields | marks | {"chat": _asking(chat, question)}), unread


def _chat(record: Record, asked: str) -> tuple[str, Messages]:
    """Returns the field with a row's chat, and the chat. One that asks another question is none."""
    if not (field := chat_field(record, asked)):
        return asked, ()
    if field == asked or not record.get(asked):
        return field, chat_of(record, field)
    with contextlib.suppress(InputError):
        if last_question(chat := chat_of(record, field)) == record.text(asked):
            return field, chat
    return asked, ()


def _asking(chat: Messages, question: str) -> Messages:
    """Returns the messages to reply to, with any options added. A lone question needs none."""
    if len(chat := chat and before_reply(chat)) < 2:
        return ()
    last = max(n for n, (role, _) in enumerate(chat) if role == "user")
    return *chat[:last], ("user", question), *chat[last + 1 :]


def _are_options(options: Options, record: Record, columns: Columns) -> bool:
    """Columns "answer 1", "answer 2" are references, unless another column picks one of them."""
    names = set(map(plain_name, options.fields))
    if any(plain_name(x) in names for x in dataclasses.astuple(columns) if x):
        return False
    if not all(map(_ANSWER_NAMES.fullmatch, names)):
        return True
    values = [x for x in _answers(record, columns, options)[0] if isinstance(x, str | int | float)]
    keys = [Key(record, options, value) for value in values]
    if columns.answer or any(KEY_NAMES.fullmatch(plain_name(x)) for x in record.fields):
        return any(key.readings() or key.number is not None for key in keys)
    return any(key.number is None and "label" in key.readings() for key in keys)


def _answers(
    record: Record, columns: Columns, options: Options | None
) -> tuple[list[Any], list[str]]:
    """A row's references, or what names its right option, with the fields that are for them."""
    if columns.answer:
        return record.items(columns.answer), [columns.answer]
    others = [x for x in record.fields if not options or x not in options.fields]
    names = [x for x in others if _ANSWER_NAMES.fullmatch(plain_name(x))]
    if options:
        names += [x for x in others if KEY_NAMES.fullmatch(plain_name(x))]
        names.sort(key=lambda x: plain_name(x) in ("label", "key"))  # these have other uses too
        return next(filter(None, map(record.items, names)), []), names
    if record.has("answers") and record.has("samples"):  # an export, where `answer` is the model's
        return record.items("answers"), names
    answers = record.items("answers.text") or record.series("answer")
    if (references := record.series("reference")) and answers:
        raise record.error(
            "it has an answer and a reference. Name the true one with --answer_column."
        )
    if record.get("answers") is not None:  # it wins over `answer`
        names = [x for x in names if plain_name(x) == "answers"]
    return answers or references, names


def _questions(rows: list[Record]) -> Iterator[Question]:
    keys = [x for row in rows for x in row.fields["answers"] if isinstance(x, Key)]
    chosen = iter(multiple_choice.references(keys))
    places: dict[str, str] = {}
    repeats: collections.Counter[str] = collections.Counter()
    for row in rows:
        if not (question := row.text("question")):
            raise row.error("no question.")
        context, chat = row.text("context") or None, row.fields.get("chat", ())
        answers = [
            text
            for x in row.fields["answers"]
            for text in (next(chosen) if isinstance(x, Key) else [_final(row.as_text(x, "answer"))])
        ]
        if not (name := row.text("id")):
            name = digest(question, context, *chat).hex()[:12]
            repeats[name] += 1
            name += f"-{repeats[name]}" if repeats[name] > 1 else ""
        if (earlier := places.setdefault(name, row.where)) != row.where:
            raise row.error(f"the id {name!r} is also on {earlier.rpartition(', ')[2]}.")
        yield Question(name, question, tuple(dict.fromkeys(filter(None, answers))), context, chat)


def _final(answer: str) -> str:
    return found[1] if (found := _FINAL_ANSWER.search(answer)) else answer
