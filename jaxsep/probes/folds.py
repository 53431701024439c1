"""Cross-validation folds that keep related rows together and hold still as a run grows."""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import regex
from jaxtyping import Bool, Int

from jaxsep.data.questions import digest, one_line
from jaxsep.errors import InputError

FOLDS, MIN_ROWS = 5, 50


class Related(Protocol):
    @property
    def question(self) -> str: ...

    @property
    def passage(self) -> str | None: ...

    @property
    def messages(self) -> Sequence[Sequence[str]]: ...


def question_key(row: Related) -> str:
    return one_line(" ".join(_said(row))).casefold().rstrip("?")


def wording_key(row: Related, messages: int | None = None) -> str:
    """Returns a question, or a chat's first messages, without case, punctuation and spacing."""
    text = unicodedata.normalize("NFKC", "".join(_said(row)[:messages]))
    return regex.sub(r"[\p{P}\s`]", "", text.casefold())


def opening_key(row: Related) -> str:
    """Returns what repeats of a question share, and so do the later turns of one conversation."""
    return wording_key(row, messages=3)  # many conversations open with the same greeting


def _said(row: Related) -> list[str]:
    return [text for role, text in row.messages if role != "system"] or [row.question]


def distinct(rows: Sequence[Related]) -> Bool[np.ndarray, " rows"]:
    """Marks one row of each set of repeats. In a fit, a repeat would predict its twin."""
    systems = (tuple(text for role, text in x.messages if role == "system") for x in rows)
    keys = zip(map(wording_key, rows), (row.passage for row in rows), systems, strict=True)
    return np.isin(np.arange(len(rows)), list({key: n for n, key in enumerate(keys)}.values()))


def split(
    rows: Sequence[Related], answers: Sequence[str] | None = None
) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """Returns what `grouped` does, and refuses rows that are too few to train on."""
    if len(rows) < MIN_ROWS:
        raise InputError(f"A probe needs at least {MIN_ROWS} questions; got {len(rows)}.")
    groups, folds = grouped(rows, answers)
    if folds.max() < 2:
        raise InputError(
            f"The questions fall into only {groups.max() + 1} independent groups (of one question "
            "or one passage), too few to hold any out."
        )
    return groups, folds


def grouped(
    rows: Sequence[Related], answers: Sequence[str] | None = None
) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """Returns each row's group and fold, both numbered from 0 without gaps.

    Rows that share a wording, a conversation or a passage, even through others, are one group.

    Args:
        answers: For a run by sentence, where one request, such as "Summarize this", may be made of
            everything. A question that is asked in more rows than a fold holds then relates none.
    """
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = key = parents[parent]
        return key

    # A group goes by the first of its keys in order. Passages sort first, so that a new question on
    # one never moves its group, and wordings last, so that they only ever join groups.
    links = [
        [f"question {question_key(row)}", f"wording {opening_key(row)}", *_passage_key(row)]
        for row in rows
    ]
    if answers:
        # In its place comes the passage, or else the system message, or else the answer.
        systems = (" ".join(text for role, text in x.messages if role == "system") for x in rows)
        instead = [_passage_key(x) or [f"system {y}"] for x, y in zip(rows, systems, strict=True)]
        links = _unless_common(links, instead)
        links = _unless_common(
            links, [_passage_key(x) or [f"answer {y}"] for x, y in zip(rows, answers, strict=True)]
        )
    keys = [key for key, *_ in links]
    for key, *others in links:
        for link in others:
            first, second = sorted([root(key), root(link)])
            parents[second] = first
    roots = [root(key) for key in keys]
    hashed = [int.from_bytes(digest(key)[:8]) % FOLDS for key in roots]
    groups, folds = (np.unique(values, return_inverse=True)[1] for values in (roots, hashed))
    return groups, folds


def _passage_key(row: Related) -> list[str]:
    return [f"passage {row.passage}"] if row.passage else []


def _unless_common(links: list[list[str]], instead: list[list[str]]) -> list[list[str]]:
    """Replaces the links of rows whose first one is shared by more rows than a fold holds."""
    counts = collections.Counter(key for key, *_ in links)
    return [
        other if counts[own[0]] > len(links) / FOLDS or own == ["system "] else own
        for own, other in zip(links, instead, strict=True)
    ]
