"""Rows as Python programs hold them: in lists, data frames or columns."""

import os
import re
from collections.abc import Iterable, Mapping, Sized
from typing import Any

lazy import pyarrow

from jaxsep.data.completions import as_plain_data
from jaxsep.data.records import Record, plain_name
from jaxsep.errors import InputError

_COLUMN = re.compile("(question|prompt|message|answer|reference|context|sample|id)s?")


def are_columns(data: Mapping[Any, Any], question: str | None = None) -> bool:
    """Tells a table's columns, by their names, from a dict of other things."""
    names = set(map(plain_name, data))
    return not data or plain_name(question) in names or any(map(_COLUMN.fullmatch, names))


def listed(rows: Any, what: str = "rows", question: str | None = None) -> list[Any]:
    """Returns the items of a list, or the rows of a data frame or of columns as dicts."""
    if isinstance(rows, Mapping) and are_columns(rows, question) and _holds_lists(rows):
        if len(lengths := {len(column) for column in rows.values()}) > 1:
            raise InputError(f"Expected columns of one length; got {sorted(lengths)}.")
        return [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
    if hasattr(rows, "reset_index") and hasattr(rows, "columns"):  # pandas
        named = [x for x in rows.index.names if x is not None and x not in rows.columns]
        return (rows.reset_index(named) if named else rows).to_dict("records")
    if hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns"):  # Polars, Arrow, DuckDB
        return pyarrow.table(rows).to_pylist()
    if isinstance(rows, str | os.PathLike | Mapping):
        raise InputError(f"Expected a list of {what}; got one. Put it in brackets.")
    if not isinstance(rows, Iterable) or isinstance(rows, bytes):
        raise InputError(f"Expected a list or a data frame of {what}; got {rows!r:.60}.")
    return list(rows)


def _holds_lists(columns: Mapping[Any, Any]) -> bool:
    """One chat, as {"messages": [...]}, is a row and no table."""
    are_lists = all(
        isinstance(x, Sized) and not isinstance(x, str | Mapping) for x in columns.values()
    )
    return are_lists and not any(isinstance(x, Mapping) for x in columns.get("messages", ()))


def as_records(rows: Any, holding: str, start: int = 1) -> tuple[list[Any], list[Record]]:
    """Returns rows as they were given, and as a file would have held them."""
    given = listed(rows)
    if not all(isinstance(row, Mapping) for row in given):
        raise InputError(f"Expected a list of rows, each a dict {holding}.")
    return given, [Record(f"Row {n}", as_plain_data(row)) for n, row in enumerate(given, start)]
