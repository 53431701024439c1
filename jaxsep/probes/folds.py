"""Cross-validation folds that keep related rows together and hold still as a run grows."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Int

from jaxsep.data.questions import digest, one_line
from jaxsep.errors import InputError

FOLDS, MIN_ROWS = 5, 50


class Related(Protocol):
    @property
    def question(self) -> str: ...

    @property
    def passage(self) -> str | None: ...


def question_key(question: str) -> str:
    return one_line(question).casefold().rstrip("?")


def split(rows: Sequence[Related]) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """Each row's group and fold, both numbered from 0 without gaps.

    Rows that share a question or a passage, directly or through other rows, are one group.
    """
    if len(rows) < MIN_ROWS:
        raise InputError(f"A probe needs at least {MIN_ROWS} questions; got {len(rows)}.")
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = key = parents[parent]
        return key

    keys = ["question " + question_key(row.question) for row in rows]
    for key, row in zip(keys, rows, strict=True):
        if row.passage:  # passages sort first, so a new question on one never moves its group
            first, second = sorted([root(key), root("passage " + row.passage)])
            parents[second] = first
    roots = [root(key) for key in keys]
    hashed = [int.from_bytes(digest(key)[:8]) % FOLDS for key in roots]
    groups, folds = (np.unique(values, return_inverse=True)[1] for values in (roots, hashed))
    if folds.max() < 2:
        raise InputError(
            f"The questions fall into only {groups.max() + 1} independent groups (of one question "
            "or one passage), too few to hold any out."
        )
    return groups, folds
