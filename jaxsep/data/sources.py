"""What a Python program may give as data: files, data sets, lists and data frames."""

import os
from collections.abc import Mapping
from typing import Any

from jaxsep.data import files, hub
from jaxsep.data.fields import Columns
from jaxsep.data.frames import are_columns, listed
from jaxsep.data.questions import Task
from jaxsep.data.readers import DEMO, question_records, read_tasks, task_of_records

_UNNAMED = "data"


def as_tasks(data: Any, columns: Columns, written: str | None = None) -> list[Task]:
    """Returns a task for each source. A dict names its sources, unless it is a table's columns."""
    if isinstance(data, str) and not os.path.exists(data):
        return read_tasks([x.strip() for x in data.split(",")], columns, written)
    if isinstance(data, str | os.PathLike):
        return read_tasks([os.fspath(data)], columns, written)
    if isinstance(data, Mapping) and not are_columns(data, columns.question):
        named = ((name, as_tasks(own, columns, written)) for name, own in data.items())
        return [Task(str(name), [x for task in own for x in task.questions]) for name, own in named]
    items = listed(data, "questions", columns.question)
    if items and all(isinstance(item, Task) for item in items):
        return items
    if items and all(map(_is_source, items)):
        return read_tasks(list(map(os.fspath, items)), columns, written)
    return [task_of_records(_UNNAMED, question_records(items), columns, written)]


def _is_source(item: Any) -> bool:
    """Tells the name of a file or a data set from a question."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    name = item.partition("=")[2] or item
    is_file_name = name.lower().endswith(files.SUFFIXES) and " " not in name
    return bool(is_file_name or name == DEMO or os.path.exists(name) or hub.known(name))
