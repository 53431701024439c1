"""Records from CSV, TSV and plain text."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from jaxsep.data import limits
from jaxsep.data.records import Record
from jaxsep.data.tables import TITLE_ROWS, Header, Row, find_header, no_header, table_records
from jaxsep.errors import InputError

_SEPARATORS = ",;\t|"
_TITLE_LINES_OF_A_LIST = 3
# A tab inside a line, or a separator after a question, is where a second cell starts.
_SECOND_CELL = re.compile(r'\S *\t\s*\S|(\?|^"[^"]*\?") *[,;|] *[^\s,;|](?![^?]*\?\W{0,3}$)')
# In prose a space follows a separator, except in a number such as 1,000 and inside brackets.
_TIGHT_SEPARATOR = re.compile(r'[,;|](?!"?\s|"?$|\d{3}\b|[^()\[\]{}]{0,80}[)\]}])| \| ')
_LABELLED = re.compile(r"(?i)(- *)?(a|answers?) *:|- *question *:|\(?a\) ")

_Lines = list[tuple[int, str]]  # those that are not blank, with their numbers


def read_delimited(name: str, text: str, keys: Sequence[str], is_table: bool) -> Iterator[Record]:
    """Reads a table whose header names one of `keys`, or else a value of the first on each line.

    Args:
        is_table: Whether the file's extension says so. Quotes then enclose a cell even in a
            single column, where in plain text they are part of the line.
    """
    # The module has one limit for the whole process, by default less than a long context.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE))
    every_line = text.split("\n")
    lines = [(n, line.strip(" ")) for n, line in enumerate(every_line, 1) if line.strip()]
    header, separator = _header(lines, keys, is_table)
    if header and len(header.names) > 1:
        rows = _uncut(name, every_line, _split(name, every_line, header, separator), header)
        return table_records(f"{name}, line", rows, header)
    header = header or Header(0, [keys[0]], keys[0])
    lines = [(number, line.strip()) for number, line in lines if number > header.number]
    _check_one_column(name, lines, keys, is_table, has_header=header.number > 0)
    rows = _split(name, every_line, header, "\0") if is_table else ((n, [x]) for n, x in lines)
    return table_records(f"{name}, line", rows, header)


def _header(lines: _Lines, keys: Sequence[str], is_table: bool) -> tuple[Header | None, str]:
    """The header, with the separator that gives it the most columns."""
    top = [line for line in lines[: TITLE_ROWS + 1] if len(line[1]) <= limits.MAX_TEXT]
    if not is_table:  # plain text has its header before any question, and a sentence is none
        top = list(itertools.takewhile(lambda line: not line[1].endswith("?"), top))
        top = [line for line in top if not _is_sentence(line[1])]
    found = [
        (header, separator)
        for separator in _SEPARATORS
        if (header := find_header([(n, _cells(line, separator)) for n, line in top], keys))
        and (is_table or len(header.names) > 1 or header.titles <= _TITLE_LINES_OF_A_LIST)
    ]
    return max(found, key=lambda x: (x[0].width, -x[0].number), default=(None, ""))


def _is_sentence(line: str) -> bool:
    """Whether a line's commas are those of prose, as in "Name the word, question, in French"."""
    first, comma, rest = line.partition(", ")
    has_column = re.search(r"(?i)(^|, )answers?(,|$)", rest)
    return bool(comma) and not has_column and (" " in first or line.endswith((".", "!")))


def _check_one_column(
    name: str, lines: _Lines, keys: Sequence[str], is_table: bool, has_header: bool
) -> None:
    """Refuses lines that hold more than a question each."""
    for number, line in lines:
        limits.check_text(line, f"{name}, line {number}", f"{keys[0]} or header")
        if not is_table and _LABELLED.match(line):
            raise InputError(
                f"{name}, line {number} is a labelled field, {line!r:.60}, and plain text holds "
                f"a {keys[0]} a line. Save it as a table with a header, or as JSON Lines."
            )
    wrong = [line for line in lines if _SECOND_CELL.search(line[1]) and not _is_quoted(line[1])]
    if not has_header:
        tight = [x for x in lines if _TIGHT_SEPARATOR.search(x[1]) and not _is_quoted(x[1])]
        if is_table and lines and not lines[0][1].rstrip('"').endswith("?"):
            wrong = lines
        elif 2 * len(tight) > len(lines):
            wrong = tight
    for number, line in wrong[:1]:
        cells = max((_cells(line, separator) for separator in _SEPARATORS), key=len)
        if not has_header:
            raise no_header(f"{name}, line {number}", keys, cells)
        raise InputError(
            f"{name}, line {number} has {len(cells)} cells, and the header has 1. Name every "
            "column in the header, or put double quotes around the text."
        )


def _is_quoted(line: str) -> bool:
    return line[0] == line[-1] == '"' and '"' not in line[1:-1].replace('""', "")


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # in some cell, quotation marks are part of the text
        cells = [x[1:-1] if re.fullmatch('"[^"]*"', x) else x for x in line.split(separator)]
    return [cell.strip() for cell in cells]


def _split(name: str, every_line: list[str], header: Header, separator: str) -> Iterator[Row]:
    """Yields the rows below the header."""
    body, number = every_line[header.number :], header.number + 1  # where the current row starts
    # TSV is often written without quoting, and a stray mark must not swallow the next lines.
    if separator == "\t" and {x.count("\t") for x in body if x.strip()} == {len(header.names) - 1}:
        yield from ((n, _cells(x, "\t")) for n, x in enumerate(body, number) if x.strip())
        return
    swallowed_row = re.compile(r"\S\t" if separator == "\t" else rf"^.*\?[{separator}]\S")

    def lines() -> Iterator[str]:
        length = 0
        for own, line in enumerate(body, header.number + 1):
            length = len(line) + (length + 1 if own > number else 0)
            if own > number:  # quoted cells carry the row on
                limits.check_line(length, f"{name}, line {number}: the row, which a quote extends,")
            yield f"{line}\n"

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any("\n" in cell and swallowed_row.search(cell) for cell in cells):
                raise csv.Error("its double quote takes in the rows below")
            yield number, [cell.strip() for cell in cells]
            number = header.number + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number} cannot be read ({error}). A cell that starts with a double "
            "quote must end with one, and those inside it are doubled."
        ) from error


def _uncut(name: str, every_line: list[str], rows: Iterator[Row], header: Header) -> Iterator[Row]:
    """Refuses a row whose question was cut in two at a comma of prose."""
    is_spaced = re.search("[,;|] ", every_line[header.number - 1])
    start = header.names.index(header.key)
    for number, cells in rows:
        ends = [cell.rstrip('"').endswith("?") for cell in cells[start:]]
        if not is_spaced and any(ends) and not ends[0] and len(cells) <= len(header.names):
            first, second = cells[start : start + 2]
            if any(f"{first}{x} {second}" in every_line[number - 1] for x in _SEPARATORS):
                raise InputError(
                    f"{name}, line {number}: the {header.key} seems to go on in the next cell. "
                    "Put double quotes around text that holds the separator."
                )
        yield number, cells
