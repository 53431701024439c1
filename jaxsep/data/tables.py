"""Records from CSV, TSV and plain text. Every cell stays the text that it is."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxsep.data import limits
from jaxsep.data.literals import Cell
from jaxsep.data.records import Record, plain_name
from jaxsep.errors import InputError

SUFFIXES = (".csv", ".tsv")
_SEPARATORS = ",;\t|"
_TITLE_LINES, _TITLE_LINES_OF_A_LIST = 20, 3  # at most, above a header
_USUAL_NAMES = ("id", "answer", "answers", "reference", "context")

_Lines = list[tuple[int, str]]  # those that are not blank, with their numbers


class _Header(NamedTuple):
    named: int  # how many of its cells
    line: int
    separator: str
    names: list[str]
    key: str  # the name that marks it


def read_text(path: Path, text: str, keys: Sequence[str]) -> Iterator[Record]:
    """A table whose header names one of `keys`, or else a value of the first on each line."""
    # The module has one limit for the whole process, by default less than a long context.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE))
    every_line = text.split("\n")
    lines = [(n, line.strip(" ")) for n, line in enumerate(every_line, 1) if line.strip()]
    is_table = path.suffix.lower() in SUFFIXES
    key, headers = keys[0], [_find_header(lines, name, is_table) for name in keys]
    header = next((x for x in headers if x and x.named > 1), headers[0])
    if header and len(header.names) > 1:
        return _rows(path, every_line, header)
    if too_long := next((x for x in lines if len(x[1]) > limits.MAX_TEXT), None):
        limits.check_text(too_long[1], f"{path}, line {too_long[0]}", f"{key} or header")
    if header is None and _has_columns([line for _, line in lines], is_table):
        cells = max((_cells(lines[0][1], separator) for separator in _SEPARATORS), key=len)
        raise InputError(
            f"{path} has no header with a column {key!r}; its first row is {cells[:8]!r:.300}. "
            f"Add a header{', or name the column with --question_column' * (len(keys) == 1)}."
        )
    start = header.line if header else 0
    if is_table:  # of one column, in which a comma is part of the text
        rows = _split(path, every_line, _Header(1, start, "\0", [key], key))
        texts = ((n, "".join(cells)) for n, cells in rows)
    else:
        texts = ((n, line.strip()) for n, line in lines if n > start)
    return (Record(f"{path}, line {n}", {key: x}) for n, x in texts if not _names_key(x, key))


def _has_columns(lines: list[str], is_table: bool) -> bool:
    """Whether lines without a header are something else than a question each."""
    if is_table and not all(_is_question(line) for line in lines[:1]):
        return True
    for separator in _SEPARATORS:
        if not all(separator in line for line in lines):
            continue
        rows = [_cells(line, separator) for line in lines]
        if len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
            # In prose a space follows a comma.
            is_prose = separator != "\t" and all(f"{separator} " in line for line in lines)
            if not is_prose or all(_is_question(row[0]) for row in rows):
                return True
    return False


def _is_question(text: str) -> bool:
    return text.rstrip('"').endswith("?")


def _find_header(lines: _Lines, key: str, is_table: bool) -> _Header | None:
    """Of the lines that name the column, the one with most names. A title may name it too."""
    found = []
    for index, (number, line) in enumerate(lines[: _TITLE_LINES + 1]):
        if len(line) > limits.MAX_TEXT:  # no header, and slow to try with every separator
            break
        for separator in _SEPARATORS:
            names = _cells(line, separator)
            may_head = is_table or len(names) > 1 or index <= _TITLE_LINES_OF_A_LIST
            if may_head and any(_names_key(name, key) for name in names):
                names = [key if _names_key(name, key) else name for name in names]
                found.append(_Header(sum(map(bool, names)), number, separator, names, key))
        # A row of data, so no header follows. A title may be a question, but it is one cell.
        rows = [list(filter(None, _cells(line, separator))) for separator in _SEPARATORS]
        is_row = any(len(row) > 1 and any(map(_is_question, row)) for row in rows)
        if is_row or (_is_question(line) and not is_table):
            break
    if not found:
        return None
    return max(found, key=lambda header: (header.named, -header.line * (header.named > 1)))


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # in some cell, quotation marks are part of the text
        cells = [x[1:-1] if re.fullmatch('"[^"]*"', x) else x for x in line.split(separator)]
    return [cell.strip() for cell in cells]


def _rows(path: Path, every_line: list[str], header: _Header) -> Iterator[Record]:
    names, columns, separator = header.names, _named(header.names), header.separator
    is_spaced = f"{separator} " in every_line[header.line - 1]
    for number, cells in _split(path, every_line, header):
        where = f"{path}, line {number}"
        if not any(cells):
            continue
        if later := _later_header(cells, header):
            names, columns = later, _named(later)
            is_spaced = f"{separator} " in every_line[number - 1]
            continue
        advice = f"Put double quotes around text that holds {separator!r}."
        if any(cells[len(names) :]):
            raise InputError(
                f"{where} has {len(cells)} cells, and the header has {len(names)}. {advice}"
            )
        from_key = cells[names.index(header.key) :]
        if not is_spaced and _is_cut(from_key, separator, every_line[number - 1]):
            raise InputError(f"{where}: the {header.key} seems to go on in the next cell. {advice}")
        fields: dict[str, Any] = {}
        for index, name in columns:
            fields.setdefault(name, []).append(Cell(cells[index] if index < len(cells) else ""))
        yield Record(where, {name: x if len(x) > 1 else x[0] for name, x in fields.items()})


def _named(names: list[str]) -> list[tuple[int, str]]:
    """A spreadsheet may add thousands of columns without a name."""
    return [(index, name) for index, name in enumerate(names) if name]


def _names_key(cell: str, key: str) -> bool:
    is_short = len(cell) < 3 * len(key) + 8  # with room for accents apart, and for marks around it
    return is_short and plain_name(cell.strip('\ufeff"')) in (name := plain_name(key), f"{name}s")


def _later_header(cells: list[str], header: _Header) -> list[str] | None:
    """Files that were joined each bring their header, and perhaps a byte-order mark."""
    if not any(_names_key(cell, header.key) for cell in cells):
        return None
    names = [header.key if _names_key(x, header.key) else x.strip('\ufeff"') for x in cells]
    others = {plain_name(x) for x in names if x != header.key and 0 < len(x) <= limits.MAX_TEXT}
    # A text may be the word "question". Beside it in a header are other columns' names.
    if others:
        return names if others & {*_USUAL_NAMES, *map(plain_name, header.names)} else None
    return names if len(cells) == 1 or header.named == 1 else None


def _is_cut(cells: list[str], separator: str, line: str) -> bool:
    """Whether the first cell is a question's start, up to a comma of prose."""
    ends = [_is_question(cell) for cell in cells]
    return any(ends) and not ends[0] and f"{cells[0]}{separator} {cells[1]}" in line


def _split(path: Path, every_line: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    body, separator = every_line[header.line :], header.separator
    # TSV is often written without quoting, and a stray mark must not swallow the next lines.
    if separator == "\t" and {x.count("\t") for x in body if x.strip()} == {len(header.names) - 1}:
        yield from ((n, _cells(x, "\t")) for n, x in enumerate(body, header.line + 1) if x.strip())
        return
    number = header.line + 1  # where the current row starts

    def lines() -> Iterator[str]:
        length = 0
        for own, line in enumerate(body, header.line + 1):
            length = len(line) + (length + 1 if own > number else 0)
            if own > number:  # quoted cells carry the row on
                limits.check_line(length, f"{path}, line {number}: the row, which a quote extends,")
            yield f"{line}\n"

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number} cannot be read ({error}). A cell that starts with a double "
            "quote must end with one, and those inside it are doubled."
        ) from error
