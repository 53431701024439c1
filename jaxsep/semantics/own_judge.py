"""A user's own function as the judge of entailment."""

import functools
import itertools
import math
import numbers
import types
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
        """Its code stands for a revision, so that a run does not go on after an edit."""
        revision = digest(_definition(self._function)).hex()
        return {"name": name_of(self._function), "revision": revision, "kind": "function"}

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


def _definition(value: Any) -> Any:
    """Returns what decides a function's results, as far as it is the same in another process."""
    if isinstance(value, functools.partial):
        parts = (value.func, *value.args, *itertools.chain(*sorted(value.keywords.items())))
        return list(map(_definition, parts))
    if isinstance(value, types.CodeType):
        return value.co_code.hex(), value.co_names, list(map(_definition, value.co_consts))
    if code := getattr(value, "__code__", None):
        return list(map(_definition, (code, *(value.__defaults__ or ()))))
    return repr(value) if isinstance(value, str | numbers.Number) else name_of(value)
