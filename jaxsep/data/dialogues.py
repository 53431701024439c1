"""Reading dialogues: as turns, as OpenAI-style messages, as QuAC, or a turn a row."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxsep.data.literals import Cell
from jaxsep.data.readers import read_records
from jaxsep.data.records import Record, plain_name
from jaxsep.data.saved_samples import SavedSamples
from jaxsep.errors import InputError

MAX_TURNS = 2000
MARKS = ("kind", "references", "repeats", "planted", "answer_type")  # passed on, never scored


@dataclasses.dataclass(frozen=True)
class Turn:
    """What is None is for a model to give. Without `log_likelihoods`, samples count equally."""

    question: str
    answer: str | None = None
    samples: list[str] | None = None
    log_likelihoods: list[float] | None = None
    marks: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Dialogue:
    id: str
    turns: list[Turn]
    context: str | None = None

    def as_record(self) -> dict[str, Any]:
        """As a line of a dialogue file."""
        turns = [
            {name: x for name, x in vars(turn).items() if x is not None and name != "marks"}
            | dict(turn.marks)
            for turn in self.turns
        ]
        return {"id": self.id, "context": self.context, "turns": turns}

    def unanswered(self) -> "Dialogue":
        turns = [Turn(turn.question, marks=turn.marks) for turn in self.turns]
        return dataclasses.replace(self, turns=turns)


def read_dialogues(source: str | Path) -> list[Dialogue]:
    if not (dialogues := dialogues_of(list(read_records(source, "question")))):
        raise InputError(f"{source} has no dialogues.")
    return dialogues


def dialogues_of(records: list[Record]) -> list[Dialogue]:
    """A dialogue without an id gets its number."""
    dialogues: dict[str, Dialogue] = {}
    for number, record in enumerate(_whole_dialogues(records), 1):
        name = record.text("id", "dialogue", "dialogue_id") or str(number)
        if name in dialogues:
            raise record.error(f"the id {name!r} is used twice.")
        context, turns = _from_messages(record) if record.has("messages") else _from_turns(record)
        if not 0 < len(turns) <= MAX_TURNS:
            raise record.error(f"expected 1 to {MAX_TURNS} turns; got {len(turns)}.")
        dialogues[name] = Dialogue(name, turns, context or None)
    return list(dialogues.values())


def _whole_dialogues(records: list[Record]) -> Iterator[Record]:
    if records and all(record.has("role") for record in records):
        yield Record(
            records[0].where.rpartition(", ")[0], {"messages": [x.fields for x in records]}
        )
    elif records and records[0].has("question") and not records[0].has("turns"):
        yield from _from_rows(records)
    else:
        for record in records:
            yield from _from_quac(record) if record.has("paragraphs") else [record]


def _from_rows(records: list[Record]) -> Iterator[Record]:
    names = [
        x
        for x in ("dialogue", "dialogue_id", "conversation", "conversation_id")
        if records[0].has(x)
    ]
    grouped: dict[str, list[Record]] = {}
    name = ""
    for record in records:  # a spreadsheet may name a dialogue on its first row alone
        name = record.text(*names) or name if names else "1"
        grouped.setdefault(name, []).append(record)
    for name, rows in grouped.items():
        if all(row.text("turn").isdecimal() for row in rows):
            rows.sort(key=lambda row: int(row.text("turn")))
            if len({int(row.text("turn")) for row in rows}) < len(rows):
                raise rows[0].error(
                    "a turn's number repeats. A column 'dialogue' tells them apart."
                )
        context = next(filter(None, (row.get("context") for row in rows)), None)
        yield Record(rows[0].where, {"id": name, "context": context, "turns": rows})


def _from_quac(article: Record) -> Iterator[Record]:
    for section in article.children("paragraphs", "paragraph"):
        turns = [
            {
                "question": row.get("question"),
                "answer": row.get("orig_answer.text")
                or next(iter(row.items("answers.text")), None),
            }
            for row in section.children("qas", "question")
        ]
        context = section.text("context").removesuffix("CANNOTANSWER").strip()
        yield Record(section.where, {"id": section.get("id"), "context": context, "turns": turns})


def _from_turns(record: Record) -> tuple[str, list[Turn]]:
    if not record.has("turns"):
        raise record.error(f"no turns or messages. Its fields are {list(record.fields)[:10]}.")
    rows = [
        item
        if isinstance(item, Record)
        else Record(
            f"{record.where}, turn {n}", item if isinstance(item, Mapping) else {"question": item}
        )
        for n, item in enumerate(record.items("turns"), 1)
    ]
    return record.text("context"), list(map(read_turn, rows))


def read_turn(row: Record) -> Turn:
    if not (question := row.text("question")):
        raise row.error(f"no question. Its fields are {list(row.fields)[:10]}.")
    given = row.exactly("answer")  # in JSON "" is an answer, but an empty cell is none
    answer = (
        None if given is None or (isinstance(given, Cell) and not given) else row.text("answer")
    )
    has_samples = row.exactly("samples") not in (None, "") or row.has("sample_1")
    samples, log_likelihoods, _ = SavedSamples.of(row) if has_samples else (None, None, None)
    marks = {plain_name(name): x for name, x in row.fields.items() if plain_name(name) in MARKS}
    return Turn(question, answer, samples, log_likelihoods, marks)


def _from_messages(record: Record) -> tuple[str, list[Turn]]:
    """Messages in a row from one side are joined. What precedes the first question is context."""
    context = [record.text("context")]
    turns: list[tuple[list[str], list[str]]] = []  # what was asked, and what was said
    for message in record.children("messages", "message"):
        role, content = message.text("role").lower(), message.get("content")
        parts = message.items("content.text") if isinstance(content, list) else [content]
        text = "\n".join(message.as_text(part, "content") for part in parts)
        if role not in ("system", "developer", "user", "assistant", "tool", "function"):
            raise message.error(f"expected the role system, user, assistant or tool; got {role!r}.")
        if role == "user":
            if not turns or turns[-1][1]:
                turns.append(([], []))
            turns[-1][0].append(text)
        elif not turns:
            context.append(text)
        elif role == "assistant" and message.exactly("content") is not None:
            turns[-1][1].append(text)
    found = [
        Turn("\n".join(asked), "\n".join(said).strip() if said else None) for asked, said in turns
    ]
    return "\n".join(filter(None, context)), found
