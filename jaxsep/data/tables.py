"""Records from rows of cells under a header. Every cell stays the text that it is."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxsep.data.limits import MAX_TEXT
from jaxsep.data.literals import Cell
from jaxsep.data.records import Record, plain_name
from jaxsep.errors import InputError

TITLE_ROWS = 20  # at most, above a header
_USUAL_NAMES = ("id", "answer", "answers", "reference", "context")
_log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # its number, and its cells


class Header(NamedTuple):
    number: int  # of its row
    names: list[str]
    key: str  # the name that marks it
    titles: int = 0  # rows above it that are not empty

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def find_header(rows: Iterable[Row], keys: Sequence[str]) -> Header | None:
    """Of the rows that name one of `keys`, the widest. A title may name one too."""
    found = []
    for titles, (number, cells) in enumerate(row for row in rows if any(row[1])):
        if key := next((key for key in keys if any(names_key(x, key) for x in cells)), None):
            found.append(Header(number, _names(cells, key), key, titles))
        if sum(map(bool, cells)) > 1 and any(cell.endswith("?") for cell in cells):
            break  # a row of data, so no header follows
    found = [header for header in found if header.width > 1 or header.key in (keys[0], "messages")]
    return max(found, key=lambda header: header.width, default=None)


def no_header(where: str, keys: Sequence[str], cells: list[str]) -> InputError:
    flag = ", or name the column with --question_column" * (set(keys[1:]) <= {"messages"})
    return InputError(
        f"{where} has the cells {cells[:8]!r:.300}, and no header with a column {keys[0]!r} "
        f"is above it. Add a header{flag}."
    )


def table_records(place: str, rows: Iterable[Row], header: Header) -> Iterator[Record]:
    """Yields a record for each row below the header. `place` goes before a row's number."""
    if header.titles:
        _log.warning("%s %d is the header. What is above it is skipped.", place, header.number)
    names, blank = header.names, dict.fromkeys(filter(None, header.names), Cell())
    for number, cells in rows:
        if not any(cell.strip("-:") for cell in cells):  # empty, or a rule under the header
            continue
        if _is_header_again(cells, header):
            names = _names(cells, header.key)
            blank = dict.fromkeys(filter(None, names), Cell())
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"{place} {number} has {len(cells)} cells, and the header has {len(names)}. "
                "Put double quotes around text that holds the separator."
            )
        found: dict[str, list[Any]] = {}
        for index, (name, cell) in enumerate(zip(names, cells, strict=False)):
            if name or (cell and index):  # pandas leaves its first column, the index, unnamed
                found.setdefault(name or f"column {index + 1}", []).append(Cell(cell))
        fields = {name: x if len(x) > 1 else x[0] for name, x in found.items()}
        yield Record(f"{place} {number}", blank | fields)


def names_key(cell: str, key: str) -> bool:
    """Whether a cell is the column name `key`, in any spelling or in the plural."""
    is_short = len(cell) < 3 * len(key) + 8  # with room for accents apart, and for marks around it
    return is_short and plain_name(cell.strip('\ufeff"')) in (name := plain_name(key), f"{name}s")


def _names(cells: list[str], key: str) -> list[str]:
    return [key if names_key(cell, key) else cell.strip('\ufeff"') for cell in cells]


def _is_header_again(cells: list[str], header: Header) -> bool:
    """Files that were joined each bring their header."""
    if not any(names_key(cell, header.key) for cell in cells):
        return False
    names = _names(cells, header.key)
    # A text may be the word "question". Beside it in a header are other columns' names.
    if others := {plain_name(x) for x in names if x != header.key and 0 < len(x) <= MAX_TEXT}:
        return bool(others & {*_USUAL_NAMES, *map(plain_name, header.names)})
    return len(cells) == 1 or header.width == 1
