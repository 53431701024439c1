"""Reading answers that are to be checked, with their passages and samples: chat logs or tables."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from jaxsep.data.completions import read_samples
from jaxsep.data.frames import as_records
from jaxsep.data.literals import unpacked
from jaxsep.data.messages import (
    as_dicts,
    as_passage,
    before_reply,
    chat_of,
    messages_field,
    read_messages,
)
from jaxsep.data.passages import joined_passages
from jaxsep.data.questions import Messages, Question
from jaxsep.data.records import Record
from jaxsep.data.saved_samples import listed_samples
from jaxsep.errors import InputError
from jaxsep.text.answers import Reply
from jaxsep.text.passages import hands_over_passage, system_holds_passage, user_holds_passage

_CONTEXTS = ("context", "contexts", "retrieved_contexts", "passages", "documents")
_LEAST_BESIDE_OTHERS = 3  # sentences that state facts
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FinishedAnswer:
    id: str
    question: str
    reply: Reply
    passages: tuple[str, ...]
    samples: list[Reply]
    chat: Messages = dataclasses.field(default=(), repr=False)  # that led up to the answer

    @property
    def as_asked(self) -> Question:
        """The question or chat, with the passages that it does not hold itself as its context."""
        texts = [self.question, *(text for _, text in self.chat)]
        context = "\n\n".join(x for x in self.passages if x not in texts)
        return Question(self.id, self.question, (), context or None, self.chat)


class Fields(NamedTuple):
    """The names of a table's columns, where they are not the usual ones."""

    question: str | None = None
    answer: str | None = None
    context: str | None = None
    samples: str | None = None
    id: str | None = None


_USUAL = Fields()


def as_finished_answers(rows: Iterable[Mapping[str, Any]]) -> list[FinishedAnswer]:
    """From Python: dicts with the fields that a file would have."""
    _, records = as_records(rows, "with an answer or with messages")
    return finished_answers(records, _USUAL)


def finished_answers(records: list[Record], fields: Fields) -> list[FinishedAnswer]:
    """Returns an answer for each row. One without an id gets its number."""
    for name in filter(None, fields):
        if records and not any(record.has(name) for record in records):
            raise records[0].error(
                f"no field {name!r}. Its fields are {list(records[0].fields)[:10]}."
            )
    answers = [read_finished(record, fields, number) for number, record in enumerate(records, 1)]
    if bare := [
        x for x, own in zip(records, answers, strict=True) if not (own.passages or own.samples)
    ]:
        _log.warning(
            "%d rows have no passage and no samples, so they get no risk. The first is %s, whose "
            "fields are %s.",
            *(len(bare), bare[0].where, list(bare[0].fields)[:10]),
        )
    if longer := sum(_count_answers(record) > 1 for record in records):
        _log.warning("%d chats have earlier answers too. Only the last of each is checked.", longer)
    return answers


def passages_of(question: Question, system: str, with_context: bool) -> tuple[str, ...]:
    """Returns the passages in a question's prompt, as they would be found in a row of a file."""
    context = question.context if with_context else None
    fields = {"question": question.question, "answer": "", "context": context, "system": system}
    record = Record(f"Question {question.id}", fields | as_dicts(question.messages))
    return read_finished(record).passages


def _count_answers(record: Record) -> int:
    messages = read_messages(record, field) if (field := messages_field(record)) else ()
    return sum(message.role == "assistant" and message.text is not None for message in messages)


def read_finished(record: Record, fields: Fields = _USUAL, number: int = 1) -> FinishedAnswer:
    question, reply = record.text(fields.question or "question"), _reply(record, fields)
    passages: list[str] = []
    chat: Messages = ()
    if field := messages_field(record):
        asked, said, passages = _from_chat(record, field, is_answered=reply is not None)
        with contextlib.suppress(InputError):  # a chat with pictures can still be checked
            chat = _leading_to(chat_of(record, field), record.as_text(said and said.text, "answer"))
        question, reply = question or asked, reply or said
    if reply is None:
        raise record.error(
            f"no answer. Its fields are {list(record.fields)[:10]}; give `answer`, "
            "--answer_column, or `messages` that end with the assistant's."
        )
    contexts = (record.get(name) for name in ([fields.context] if fields.context else _CONTEXTS))
    passages += [record.as_text(_as_context(context), "context") for context in contexts]
    passages += filter(system_holds_passage, [record.text("system")])
    passages += filter(hands_over_passage, [] if field else [question])
    samples = listed_samples(record, fields.samples)
    name = record.text(fields.id or "id") or str(number)
    return FinishedAnswer(name, question, reply, tuple(filter(None, passages)), samples, chat)


def _leading_to(chat: Messages, reply: str) -> Messages:
    """Returns a chat up to the assistant's last message with this text, if it has one."""
    own = (n for n, (role, x) in enumerate(chat) if role == "assistant" and x.startswith(reply))
    return chat[: max(own, default=len(chat))] if reply else before_reply(chat)


def _as_context(context: Any) -> Any:
    """Passages are joined. Records become JSON, so that none of their fields is lost."""
    given = unpacked(context)
    has_records = isinstance(given, list) and any(isinstance(item, Mapping) for item in given)
    joined = given if has_records else joined_passages(given)
    return as_passage(joined) if isinstance(joined, list | Mapping) else joined


def _reply(record: Record, fields: Fields) -> Reply | None:
    """The answer may be a text, or a choice or completion as an API returned it."""
    if (given := record.exactly(fields.answer or "answer")) is None:
        return None
    if not isinstance(given, Mapping):
        return Reply(_as_written(record, given), record.get("finish_reason") == "length")
    first = next(read_samples(record, given), None)
    return (first and first.reply) or Reply("", truncated=True)


def _as_written(record: Record, answer: Any) -> str:
    """Keeps a text as it is, so that places in it are the user's own."""
    checked = record.as_text(answer, "answer")
    return str(answer) if isinstance(answer, str) else checked


def _from_chat(
    record: Record, field: str, is_answered: bool
) -> tuple[str, Reply | None, list[str]]:
    """Returns the last question, the assistant's last message, and the passages before that."""
    messages, reply = list(read_messages(record, field)), None
    said = [n for n, x in enumerate(messages) if x.role == "assistant" and x.text is not None]
    if said and not is_answered:
        last = messages[said[-1]]
        is_cut = last.record.get("finish_reason") == "length"
        text = last.record.exactly("content")
        text = text if isinstance(text, str) and text.strip() else last.text or ""
        reply = Reply(str(text), is_cut, last.record.get("refusal") is not None)
        messages = messages[: said[-1]]
    asked = [x.text for x in messages if x.role == "user" and x.text]
    passages = [
        x.text for x in messages if x.role == "system" and x.text and system_holds_passage(x.text)
    ]
    passages += [result for message in messages for result in message.tool_results]
    # Beside other passages, what a user says in passing is a claim, and no source.
    least = _LEAST_BESIDE_OTHERS if passages or record.get(*_CONTEXTS) else 1
    passages += [text for text in asked if user_holds_passage(text, least)]
    return "".join(asked[-1:]), reply, passages
