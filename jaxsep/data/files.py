"""Records from a file, whose format is recognised from its name and contents."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsep.data import tables
from jaxsep.data.literals import parse_json
from jaxsep.data.records import Record, is_empty, plain_name
from jaxsep.data.text import decoded
from jaxsep.errors import InputError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_JSON_SUFFIXES, *tables.SUFFIXES, ".txt", ".parquet", ".xlsx", ".xls")
_STARTS_AS_JSON = re.compile(r'\s*[\[{][\s\[{]*"[^"\n]*"\s*[:,\]]')
_WRAPPERS = {"data", "questions", "dialogues", "rows", "records", "items", "examples"}


def read_file(path: Path, *keys: str) -> Iterator[Record]:
    """Every record has one of the fields `keys`. It marks a header; the first names a bare line."""
    try:
        with path.open("rb") as file:
            start = file.peek(4)[:4]
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{path} is a workbook or an archive. Save its table as CSV.")
            text = "" if start == b"PAR1" else decoded(path, file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    # Any such line makes it JSON, so that records under a title are never taken for questions.
    is_json = _STARTS_AS_JSON.match(text) or re.search(r'^[ \t]*\{"', text, re.MULTILINE)
    suffix = path.suffix.lower()
    if start == b"PAR1" or suffix == ".parquet":
        records = _parquet(path)
    elif suffix in _JSON_SUFFIXES or (is_json and suffix not in tables.SUFFIXES):
        records = _json(path, text, keys[0])
    else:
        records = tables.read_text(path, text, keys)
    return (record for record in records if not all(map(is_empty, record.fields.values())))


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet  # slow to import

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
            yield Record(f"{path}, row {number}", row)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a sound Parquet file: {error}") from error


def _json(path: Path, text: str, key: str) -> Iterator[Record]:
    # Files that were joined each bring their byte-order mark.
    every_line = (line.removeprefix("\ufeff") for line in text.split("\n"))
    lines = [(n, line) for n, line in enumerate(every_line, 1) if line.strip()]
    if len(lines) != 1 and (not lines or _json_object(lines[0][1])):
        return _json_lines(path, lines)
    try:
        return _json_document(path, parse_json(text), key, lines[0][0])
    except json.JSONDecodeError as error:
        if any(n == error.lineno and _json_object(line) for n, line in lines[1:2]):
            return _json_lines(path, lines)  # that line is sound, so the first was cut short
        raise InputError(
            f"{path}, line {error.lineno}: expected one JSON object a line, or one JSON document "
            f"({error.msg})."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} has too deep a nesting or too long a number.") from error


def _json_object(line: str) -> list[dict[str, Any]]:
    """The object on the line, or nothing."""
    try:
        return [found] if isinstance(found := parse_json(line), dict) else []
    except (ValueError, RecursionError):
        return []


def _json_lines(path: Path, lines: list[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        if not (found := _json_object(line)):
            raise InputError(f"{path}, line {number}: expected one JSON object a line.")
        yield Record(f"{path}, line {number}", found[0])


def _json_document(path: Path, document: Any, key: str, line: int) -> Iterator[Record]:
    if isinstance(document, dict):
        whole = Record(f"{path}, line {line}", document)
        wrapped = [
            value
            for name, value in document.items()
            if plain_name(name) in _WRAPPERS and isinstance(value, list)
        ]
        if whole.has(key) or whole.has("turns") or len(wrapped) != 1:
            yield whole
            return
        if whole.get("answers", "answer"):
            raise whole.error("expected a list of records; got a list for each column.")
        (document,) = wrapped
    if not isinstance(document, list):
        raise InputError(f"{path}: expected a list of JSON objects.")
    for number, item in enumerate(document, 1):
        yield Record(f"{path}, record {number}", item if isinstance(item, dict) else {key: item})
