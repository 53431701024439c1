"""A user's own function as the grader of answers."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxsep.errors import InputError
from jaxsep.functions import check_arguments, name_of, takes
from jaxsep.text.answers import without_reasoning


class FunctionGrader:
    """Calls `function(answer, references, question)`, without the question if it takes none."""

    def __init__(self, function: Callable[..., Any]):
        self.name, self._function = name_of(function), function
        # A third parameter with a default is something else, unless its name says otherwise.
        is_named = list(inspect.signature(function).parameters)[2:3] == ["question"]
        self._count = 2 if takes(function, 2) and not is_named else 3
        check_arguments(function, "a grader", *("answer", "references", "question")[: self._count])

    def grade(self, cases: Sequence[tuple[str, Sequence[str], str]]) -> list[bool | None]:
        """Returns whether the answer of each (question, references, answer) is correct."""
        return [self._grade(*case) for case in cases]

    def _grade(self, question: str, references: Sequence[str], answer: str) -> bool | None:
        arguments = without_reasoning(answer), list(references), question
        if (said := self._function(*arguments[: self._count])) is None:
            return None
        if not isinstance(said, numbers.Real | np.bool_) or said not in (True, False):
            raise InputError(f"Expected {self.name} to give True, False or None; got {said!r:.60}.")
        return bool(said)
