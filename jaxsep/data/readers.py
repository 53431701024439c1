"""Reading questions from JSON Lines or plain text."""

import collections
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxsep.data.questions import Question, Task, digest
from jaxsep.errors import InputError

DEMO = "demo"
_DEMO_FILE = Path(__file__).with_name("demo_questions.jsonl")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xls")
_STARTS_AS_JSON = re.compile(r'\s*[\[{][\s\[{]*"[^"\n]*"\s*[:,\]]')
_HEADERS = {"question", "questions", "question:", "questions:"}
_TITLE_LINES = 3  # at most, above a header
_EXAMPLE = '{"question": "...", "answers": ["..."]}'

_Numbered = Iterator[tuple[int, dict[str, Any]]]  # line number, fields


def read_tasks(sources: Sequence[str]) -> list[Task]:
    """Each source is a file or "demo". A task is named for its file, and its folder if need be."""
    paths = [
        _DEMO_FILE if source == DEMO else Path(os.path.expanduser(source)) for source in sources
    ]
    stems = [DEMO if path == _DEMO_FILE else path.stem for path in paths]
    names = [
        stem if stems.count(stem) == 1 else f"{path.resolve().parent.name}/{path.name}"
        for path, stem in zip(paths, stems, strict=True)
    ]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two data sets are both called {repeated[0]}. Drop or rename one.")
    return [Task(name, read_questions(path)) for name, path in zip(names, paths, strict=True)]


def read_questions(path: Path) -> list[Question]:
    if path.suffix.lower() in _TABLE_SUFFIXES:
        raise _table_error(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    # Any such line makes it JSON, so that records under a title are never taken for questions.
    is_json = _STARTS_AS_JSON.match(text) or any(line.startswith('{"') for _, line in lines)
    reader = _json_rows if is_json or path.suffix.lower() in _JSON_SUFFIXES else _text_rows
    if not (questions := list(_questions(path, reader(path, lines)))):
        raise InputError(f"{path} has no questions.")
    return questions


def _table_error(path: Path) -> InputError:
    return InputError(
        f"{path} is a table, which jaxsep does not read. "
        f"Save it as JSON Lines ({_EXAMPLE}) or as plain text, one question a line."
    )


def _text_rows(path: Path, lines: list[tuple[int, str]]) -> _Numbered:
    start = 0
    for index, (_, line) in enumerate(lines[: _TITLE_LINES + 1]):
        cells = [cell.strip(' "') for cell in re.split("[,;\t]", line.lower())]
        if _HEADERS.intersection(cells) and "?" not in line:
            if len(cells) > 1:
                raise _table_error(path)
            start = index + 1
        elif line.endswith("?"):  # a question, so no header follows
            break
    if lines and all("\t" in line for _, line in lines):
        raise _table_error(path)
    for number, line in lines[start:]:
        yield number, {"question": line}


def _json_rows(path: Path, lines: list[tuple[int, str]]) -> _Numbered:
    for number, line in lines:
        try:
            # Numbers stay the text that they were written as: 1.10 is not 1.1.
            row = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {number}: expected one JSON object a line, {_EXAMPLE}.")
        if any(value not in (None, "", []) for value in row.values()):
            yield number, {name.strip().lower(): value for name, value in row.items()}


def _questions(path: Path, rows: _Numbered) -> Iterator[Question]:
    lines_of_ids: dict[str, int] = {}
    repeats: collections.Counter[str] = collections.Counter()
    for number, row in rows:
        where = f"{path}, line {number}"
        if not (question := _text(row.get("question"), "question", where)):
            raise InputError(f"{where}: no question. The line's fields are {list(row)[:10]}.")
        context = _text(row.get("context"), "context", where) or None
        given = (
            row.get("answers") if row.get("answers") not in (None, "", []) else row.get("answer")
        )
        answers = [
            _text(a, "answer", where) for a in (given if isinstance(given, list) else [given])
        ]
        if not (name := _text(row.get("id"), "id", where)):
            name = digest(question, context).hex()[:12]
            repeats[name] += 1
            name += f"-{repeats[name]}" if repeats[name] > 1 else ""
        if (earlier := lines_of_ids.setdefault(name, number)) != number:
            raise InputError(f"{where}: the id {name!r} is also on line {earlier}.")
        yield Question(name, question, tuple(filter(None, answers)), context)


def _text(value: Any, field: str, where: str) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{where}: expected the {field} as text; got a {type(value).__name__}.")
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else value.strip()
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{where}: the {field} holds half of a Unicode surrogate pair.")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
