"""A record: one row of any kind of file, with fields found by name as people write it."""

import ast
import functools
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxsep.errors import InputError


class WrittenNumber(float):
    """A decimal in JSON that remembers its text: the answer 1.10 is not 1.1."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = text
        return number


class Cell(str):
    """A table's cell. It may spell out a list, as pandas and JSON write one."""

    def unpacked(self) -> Any:
        if not (self.startswith("[") and self.endswith("]")):
            return self
        for parse in (parse_json, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = parse(self)
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
            # NumPy leaves out the commas, and Python would then join the strings into one.
            if isinstance(found, list) and len(found) == 1 and re.search(r"""['"]\s+['"]""", self):
                return [ast.literal_eval(item[0]) for item in _QUOTED.finditer(self)]
            return found if isinstance(found, list) else self
        return self


_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\])*\1""")


def parse_json(text: str) -> Any:
    return json.loads(text, parse_float=WrittenNumber, parse_constant=lambda _: None)


@functools.lru_cache(maxsize=4096)
def plain_name(name: Any) -> str:
    """Makes one name of "Question ID:" and "question_id"."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", str(name)).casefold()).strip("_:")


class Record(NamedTuple):
    where: str  # such as "quiz.csv, line 3"
    fields: Mapping[str, Any]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")

    def has(self, name: str) -> bool:
        return _find(self.fields, name) is not _ABSENT

    def exactly(self, name: str) -> Any:
        """The field as it is, even if that is empty."""
        return None if (found := _find(self.fields, name)) is _ABSENT else found

    def get(self, *names: str) -> Any:
        """The first of these fields that is not empty. A dot reaches inside a field."""
        found = (_find(self.fields, name) for name in names)
        return next((x for x in found if x is not _ABSENT and not is_empty(x)), None)

    def text(self, *names: str) -> str:
        return self.as_text(self.get(*names), names[0])

    def items(self, name: str) -> list[Any]:
        """A field that holds one value or several."""
        value = self.get(name)
        values = value if isinstance(value, list) else [] if value is None else [value]
        if not (values and isinstance(values[0], Cell)):
            return values
        cells = [cell.unpacked() for cell in values if cell]  # several, if a name is repeated
        return [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]

    def series(self, *stems: str) -> list[Any]:
        """The values of fields such as "answers", or "answer 1", "answer 2" and so on."""
        pattern = f"(?:{'|'.join(stems)})(?:s|\\(s\\))?[_.]?\\d*"
        names = [name for name in self.fields if re.fullmatch(pattern, plain_name(name))]
        return [item for name in names for item in self.items(name)]

    def children(self, name: str, kind: str) -> list["Record"]:
        """The objects in a field."""
        if not all(isinstance(item, Mapping) for item in self.items(name)):
            raise self.error(f"expected {name} as a list of objects.")
        return [Record(f"{self.where}, {kind} {n}", x) for n, x in enumerate(self.items(name), 1)]

    def as_text(self, value: Any, what: str) -> str:
        if isinstance(value, list | Mapping | bytes):
            raise self.error(f"expected the {what} as text; got a {type(value).__name__}.")
        if is_empty(value):
            return ""
        if isinstance(value, WrittenNumber):
            return value.text
        if isinstance(value, float) and value.is_integer():  # as a column with gaps stores 1969
            value = int(value)
        text = json.dumps(value) if isinstance(value, bool) else str(value).strip()
        if re.search("[\ud800-\udfff]", text):
            raise self.error(f"the {what} holds half of a Unicode surrogate pair.")
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def is_empty(value: Any) -> bool:
    return value in (None, "", []) or (isinstance(value, float) and math.isnan(value))


_ABSENT = object()


def _find(value: Any, path: str) -> Any:
    if isinstance(value, list):
        found = (_find(item, path) for item in value)
        return [item for item in found if item is not _ABSENT]
    if not isinstance(value, Mapping):
        return _ABSENT
    if path in value:
        return value[path]
    named = {plain_name(name): field for name, field in value.items()}
    first, _, rest = path.partition(".")
    if plain_name(path) in named or not rest:
        return named.get(plain_name(path), _ABSENT)
    return _find(named.get(plain_name(first)), rest)
