"""From what a user names, a file or a data set, to questions."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxsep.data import files, hub
from jaxsep.data.completions import as_plain_data
from jaxsep.data.fields import Columns, questions_of
from jaxsep.data.frames import listed
from jaxsep.data.limits import check_text
from jaxsep.data.questions import Question, Task, Written
from jaxsep.data.records import Record, plain_name
from jaxsep.data.written import SPANS, read_written_answer
from jaxsep.errors import InputError

DEMO = "demo"
_USUAL = Columns()
_DEMO_FILE = Path(__file__).with_name("demo_questions.jsonl")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a name goes into figures and progress bars
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


def read_tasks(
    sources: Sequence[str],
    columns: Columns = _USUAL,
    written: str | None = None,
    with_labels: bool = True,
) -> list[Task]:
    """Returns a task for each source, named by a leading `NAME=` or else for its file or data set.

    Args:
        written: The field that holds each question's answer from elsewhere.
        with_labels: Whether to read that answer's spans and samples too.
    """
    named = [_named(source) for source in sources]
    stems = [name or _stem(source) for name, source in named]
    names = [
        stem if name or stems.count(stem) == 1 else "/".join(Path(source).absolute().parts[-2:])
        for (name, source), stem in zip(named, stems, strict=True)
    ]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two data sets are both called {repeated[0]}. Drop or rename one.")
    return [
        _read_task(name, source, columns, written, with_labels)
        for name, (_, source) in zip(names, named, strict=True)
    ]


def _read_task(
    name: str, source: str, columns: Columns, written: str | None = None, with_labels: bool = True
) -> Task:
    columns = _USUAL if source == DEMO else columns
    records = read_records(source, *_keys(columns))
    return task_of_records(name, records, columns, written, with_labels, files.label(source))


def task_of_records(
    name: str,
    records: Iterable[Record],
    columns: Columns,
    written: str | None = None,
    with_labels: bool = True,
    source: str | None = None,
) -> Task:
    """Returns a task with a question for each record. `source` names their file."""
    if written:
        questions = _with_written(list(records), columns, written, with_labels, source)
    else:
        questions = questions_of(records, columns, source)
    if not questions:
        raise InputError(f"{source or 'The data'} has no questions.")
    return Task(_CONTROL.sub(" ", name), questions)


def is_demo(tasks: Sequence[Task]) -> bool:
    return [task.name for task in tasks] == [DEMO] and tasks == read_tasks([DEMO])


def read_records(source: str | Path, *keys: str) -> Iterator[Record]:
    """Yields the rows of a file, a data set, or "-" for standard input.

    A path that exists always wins over the hub. Every row has one of the fields `keys`.
    """
    source = os.path.expanduser(source)
    if source == DEMO:
        return files.read_file(_DEMO_FILE, *keys)
    return (hub.read_hub if _is_data_set(source) else files.read_file)(source, *keys)


def read_questions(source: str | Path, columns: Columns = _USUAL) -> list[Question]:
    return _read_task("", str(source), columns).questions


def read_written(source: str, columns: Columns, written: str) -> list[Question]:
    return _read_task("", source, columns, written).questions


def _with_written(
    records: list[Record], columns: Columns, written: str, with_labels: bool, name: str | None
) -> list[Question]:
    """Returns questions, each with the answer in its field `written`, which is no reference."""
    if records and not any(record.has(written) for record in records):
        raise records[0].error(
            f"no field {written!r}. Its fields are {list(records[0].fields)[:10]}."
        )
    taken = plain_name(written), SPANS, "samples"
    rest = (
        Record(x.where, {k: v for k, v in x.fields.items() if plain_name(k) not in taken})
        for x in records
    )
    if len(questions := questions_of(rest, columns, name)) != len(records):
        raise InputError(f"Expected one question in each row of {name or 'the data'}.")
    answers = (
        read_written_answer(x, written) if with_labels else Written(x.text(written))
        for x in records
    )
    return [dataclasses.replace(x, written=y) for x, y in zip(questions, answers, strict=True)]


def as_questions(items: Iterable[Any]) -> list[Question]:
    """From Python: texts, lists of messages, or dicts with the fields that a file would have."""
    given = listed(items, "questions")
    if all(isinstance(item, Question) for item in given):
        for number, item in enumerate(given, 1):
            texts = [("question", item.question), ("context", item.context or "")]
            for what, text in (*texts, *(("answer", x) for x in item.answers)):
                check_text(str(text), f"Question {number}", what)
        return given
    return questions_of(question_records(given), _USUAL)


def question_records(items: Sequence[Any]) -> Iterator[Record]:
    if items and all(isinstance(x, Mapping) and x.keys() == {"role", "content"} for x in items):
        raise InputError("Expected a list of questions; got one chat. Put it in brackets.")
    fields = map(as_plain_data, map(_as_fields, items))
    return (Record(f"Question {number}", own) for number, own in enumerate(fields, 1))


def _as_fields(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str):
        return {"question": item}
    if isinstance(item, list | tuple) and item and all(isinstance(x, Mapping) for x in item):
        return {"messages": list(item)}
    raise InputError(
        f"Expected each question as text, a dict or a list of messages; got {type(item).__name__}."
    )


def _keys(columns: Columns) -> tuple[str, ...]:
    return (columns.question,) if columns.question else ("question", "messages")


def _named(source: str) -> tuple[str | None, str]:
    name, _, rest = source.partition("=")
    has_name = rest and "/" not in name and not os.path.exists(source)
    return (name.strip(), rest) if has_name else (None, source)


def _stem(source: str) -> str:
    if _is_data_set(source) and not os.path.isdir(source):
        return source
    return Path(files.without_gz(files.label(source))).stem


def _is_data_set(source: str) -> bool:
    if source == files.STDIN or os.path.exists(source):
        return source != files.STDIN and os.path.isdir(source)
    name = re.split("[:@]", source)[0]
    could_be_remote = _HUB_NAME.fullmatch(name) and not name.lower().endswith(files.SUFFIXES)
    could_be_remote = could_be_remote and not os.path.isdir(os.path.dirname(name))  # a typing slip
    return bool(hub.known(name) or os.path.isdir(name) or could_be_remote)
