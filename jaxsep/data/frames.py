"""Rows as Python programs hold them: in lists, data frames or columns."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

lazy import pyarrow

from jaxsep.data.completions import as_plain_data
from jaxsep.data.records import Record
from jaxsep.errors import InputError


def listed(rows: Any, what: str = "rows") -> list[Any]:
    """Returns the items of a list, or the rows of a data frame as dicts."""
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


def as_records(rows: Any, holding: str, start: int = 1) -> tuple[list[Any], list[Record]]:
    """Returns rows as they were given, and as a file would have held them."""
    given = listed(rows)
    if not all(isinstance(row, Mapping) for row in given):
        raise InputError(f"Expected a list of rows, each a dict {holding}.")
    return given, [Record(f"Row {n}", as_plain_data(row)) for n, row in enumerate(given, start)]
