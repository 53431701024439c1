"""A user's own function as the judge of entailment."""

import inspect
import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jaxsep.data.questions import digest
from jaxsep.errors import InputError
from jaxsep.functions import check_arguments, name_of
from jaxsep.semantics.entailment import CHANCES, Chances, Pair, Verdict


class FunctionJudge:
    """Calls `function(premise, hypothesis)`, which gives a verdict or a probability."""

    max_tokens = math.inf
    device_bytes = 0
    wants_more = False

    def __init__(self, function: Callable[[str, str], Any]):
        check_arguments(function, "nli", "premise", "hypothesis")
        self._function = function
        self._waiting: list[tuple[Hashable, Pair]] = []

    @property
    def identity(self) -> dict[str, str]:
        """Its source stands for a revision, so that a run does not go on after an edit."""
        try:
            source = inspect.getsource(self._function)
        except OSError, TypeError:  # typed at a prompt, or an object that can be called
            source = name_of(self._function)
        return {
            "name": name_of(self._function),
            "revision": digest(source).hex(),
            "kind": "function",
        }

    def fresh(self) -> FunctionJudge:
        return FunctionJudge(self._function)

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        self._waiting.append((ticket, pair))

    def decide(self) -> list[tuple[Any, Verdict]]:
        taken, self._waiting = self._waiting, []
        return [(ticket, self._judged(pair).verdict) for ticket, pair in taken]

    def chances(self, pairs: Sequence[Pair]) -> list[Chances]:
        return list(map(self._judged, pairs))

    def _judged(self, pair: Pair) -> Chances:
        said = self._function(*pair)
        if isinstance(said, str) and said.upper() in Verdict.__members__:
            return CHANCES[Verdict[said.upper()]]
        if isinstance(said, numbers.Real | np.bool_) and 0 <= float(said) <= 1:
            return Chances(1 - float(said), float(said))
        raise InputError(
            f"Expected {name_of(self._function)} to give True or False, the probability of "
            f"entailment, or entailment, neutral or contradiction; got {said!r:.60}."
        )
