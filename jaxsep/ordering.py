"""Results that finish in any order, given back in the order asked."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def in_order(numbered: Iterable[tuple[int, Item]]) -> Iterator[Item]:
    """Each as soon as all before it have come. The numbers run from 0."""
    waiting, due = {}, 0
    for number, item in numbered:
        waiting[number] = item
        while due in waiting:
            yield waiting.pop(due)
            due += 1
