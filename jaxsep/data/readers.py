"""From what a user names, a file or a data set, to questions."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxsep.data import files, hub, published
from jaxsep.data.limits import check_text
from jaxsep.data.questions import Question, Task, digest
from jaxsep.data.records import Record, plain_name
from jaxsep.errors import InputError

DEMO = "demo"
_DEMO_FILE = Path(__file__).with_name("demo_questions.jsonl")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a name goes into figures and progress bars
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


@dataclasses.dataclass(frozen=True)
class Columns:
    """Fields that do not have the usual names. A published schema needs none."""

    question: str | None = None
    answer: str | None = None
    context: str | None = None
    id: str | None = None


def read_tasks(sources: Sequence[str], columns: Columns = Columns()) -> list[Task]:
    """A source may start with `NAME=`. Otherwise its task is named for its file or data set."""
    named = [_named(source) for source in sources]
    stems = [name or _stem(source) for name, source in named]
    names = [
        stem if name or stems.count(stem) == 1 else "/".join(Path(source).absolute().parts[-2:])
        for (name, source), stem in zip(named, stems, strict=True)
    ]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two data sets are both called {repeated[0]}. Drop or rename one.")
    return [
        Task(_CONTROL.sub(" ", name), read_questions(source, columns))
        for name, (_, source) in zip(names, named, strict=True)
    ]


def read_records(source: str | Path, *keys: str) -> Iterator[Record]:
    """A path that exists always wins over the hub."""
    source = os.path.expanduser(source)
    if source == DEMO:
        return files.read_file(_DEMO_FILE, *keys)
    return (
        hub.read_hub(source, *keys)
        if _is_data_set(source)
        else files.read_file(Path(source), *keys)
    )


def read_questions(source: str | Path, columns: Columns = Columns()) -> list[Question]:
    columns = Columns() if source == DEMO else columns
    records = _standardised(read_records(source, columns.question or "question"), columns)
    if not (questions := list(_questions(records))):
        raise InputError(f"{source} has no questions.")
    return questions


def read_written(source: str, columns: Columns, written: str) -> list[tuple[Question, str]]:
    """Questions, each with the answer in its field `written`, which is no reference."""
    if not (records := list(read_records(_named(source)[1], columns.question or "question"))):
        raise InputError(f"{source} has no questions.")
    if not any(record.has(written) for record in records):
        raise records[0].error(
            f"no field {written!r}. Its fields are {list(records[0].fields)[:10]}."
        )
    rest = (
        Record(x.where, {k: v for k, v in x.fields.items() if plain_name(k) != plain_name(written)})
        for x in records
    )
    if len(questions := list(_questions(_standardised(rest, columns)))) != len(records):
        raise InputError(f"Expected one question in each row of {source}.")
    return [(question, x.text(written)) for question, x in zip(questions, records, strict=True)]


def as_questions(items: Iterable[str | Mapping[str, Any] | Question]) -> list[Question]:
    """From Python: texts, or dicts with the fields that a file would have."""
    if isinstance(items, str | Mapping):
        raise InputError("Expected a list of questions; got one. Put it in brackets.")
    listed: list[Any] = list(items)
    if all(isinstance(item, Question) for item in listed):
        for number, item in enumerate(listed, 1):
            texts = [("question", item.question), ("context", item.context or "")]
            for what, text in (*texts, *(("answer", x) for x in item.answers)):
                check_text(str(text), f"Question {number}", what)
        return listed
    if others := [type(x).__name__ for x in listed if not isinstance(x, str | Mapping)]:
        raise InputError(f"Expected each question as text or a dict; got {others[0]}.")
    records = (
        Record(f"Question {number}", {"question": item} if isinstance(item, str) else item)
        for number, item in enumerate(listed, 1)
    )
    return list(_questions(_standardised(records, Columns())))


def _named(source: str) -> tuple[str | None, str]:
    name, _, rest = source.partition("=")
    has_name = rest and "/" not in name and not os.path.exists(source)
    return (name.strip(), rest) if has_name else (None, source)


def _stem(source: str) -> str:
    return source if _is_data_set(source) and not os.path.isdir(source) else Path(source).stem


def _is_data_set(source: str) -> bool:
    if os.path.exists(source):
        return os.path.isdir(source)
    name = re.split("[:@]", source)[0]
    could_be_remote = _HUB_NAME.fullmatch(name) and not name.lower().endswith(files.SUFFIXES)
    could_be_remote = could_be_remote and not os.path.isdir(os.path.dirname(name))  # a typing slip
    return bool(hub.known(name) or os.path.isdir(name) or could_be_remote)


def _standardised(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """With the fields id, question, answers and context."""
    unseen = {name for name in dataclasses.astuple(columns) if name}
    own = None
    seen: set[tuple[str, str]] = set()
    for record in records:
        is_renamed = any(name and record.has(name) for name in dataclasses.astuple(columns))
        if (schema := published.schema_of(record)) and not is_renamed:
            for row in schema(record):  # TriviaQA repeats a question for each kind of evidence
                if (key := (row.text("id"), row.text("question"))) not in seen:
                    seen.add(key)
                    yield row
            continue
        own, unseen = record, {name for name in unseen if not record.has(name)}
        if not record.has(asked := columns.question or "question"):
            raise record.error(
                f"no question. Its fields are {list(record.fields)[:10]}; "
                "--question_column names the one to read."
            )
        question = record.get(asked)
        answers = record.items(columns.answer) if columns.answer else _usual_answers(record)
        context, name = record.get(columns.context or "context"), record.get(columns.id or "id")
        fields = {"id": name, "question": question, "answers": answers, "context": context}
        yield Record(record.where, fields)
    if own and unseen:
        raise own.error(f"no field {min(unseen)!r}. Its fields are {list(own.fields)[:10]}.")


def _usual_answers(record: Record) -> list[object]:
    if record.has("answers") and record.has("samples"):  # an export, where `answer` is the model's
        return record.items("answers")
    answers, references = (
        record.items("answers.text") or record.series("answer"),
        record.series("reference"),
    )
    if answers and references:
        raise record.error(
            "it has an answer and a reference. Name the true one with --answer_column."
        )
    return answers or references


def _questions(records: Iterable[Record]) -> Iterator[Question]:
    places: dict[str, str] = {}
    repeats: collections.Counter[str] = collections.Counter()
    for record in records:
        if not (question := record.text("question")):
            raise record.error("no question.")
        context = record.text("context") or None
        answers = (record.as_text(answer, "answer") for answer in record.fields["answers"])
        if not (name := record.text("id")):
            name = digest(question, context).hex()[:12]
            repeats[name] += 1
            name += f"-{repeats[name]}" if repeats[name] > 1 else ""
        if (earlier := places.setdefault(name, record.where)) != record.where:
            raise record.error(f"the id {name!r} is also on {earlier.rpartition(', ')[2]}.")
        yield Question(name, question, tuple(dict.fromkeys(filter(None, answers))), context)
