"""Text that stays text, in a terminal or a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from typing import Any


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def as_csv(records: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for x in records for name in x)))
    writer.writeheader()
    writer.writerows({name: _inert(cell) for name, cell in x.items()} for x in records)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """Text that would be taken for a formula gets an apostrophe."""
    cell = " ".join(map(str, cell)) if isinstance(cell, list) else cell
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_risky else cell
