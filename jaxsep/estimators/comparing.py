"""How alike a question's answers are, pair by pair. The judge reads each distinct pair once."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxsep.estimators.observed import Observed
from jaxsep.evidence.judging import judged
from jaxsep.semantics.entailment import CONTRADICTED, ENTAILED, Chances, Judge, Pair, Verdict
from jaxsep.semantics.equivalence import Rule, as_pair
from jaxsep.semantics.pieces import Window
from jaxsep.semantics.screening import may_agree
from jaxsep.semantics.verdicts import LlmJudge

COMPARED = frozenset(["similarities", "contradictions", "answer_similarities", "relevances"])
MAX_COMPARED = 100  # samples of one question
_PAIRS_AT_ONCE, _CASES_AT_ONCE = 2048, 256
_TOKENS_TOGETHER = 64  # a longer sample's tokens are weighed within stretches of this length
_LEAST_RELEVANCE = 1e-6  # so that a sample whose tokens all seem idle has their plain mean
_Asked = Pair | Chances  # a pair for the judge, or what is known without it


class Case(NamedTuple):
    """A question, with what its rule compares of each reply. None is a reply without an answer."""

    question: str
    samples: Sequence[str | None]
    needs: Collection[str]
    answer: str | None = None
    tokens: Sequence[Sequence[str]] | None = None  # each sample's, as text


def compare(
    judge: Judge, cases: Iterable[Case], rule: Rule, fast: bool = False
) -> Iterator[tuple[Observed, dict[Pair, Verdict]]]:
    """Yields what each case needs, with the verdicts that clustering would get on its pairs."""
    window, most = Window(judge, ""), _PAIRS_AT_ONCE * getattr(judge, "batch_tokens", 1024) // 1024
    unread = (_Plan(judge, case, rule, fast) for case in cases)
    while True:
        plans: list[_Plan] = []
        pairs: list[Pair] = []
        while len(pairs) < most and len(plans) < _CASES_AT_ONCE and (plan := next(unread, None)):
            plans.append(plan)
            pairs += plan.pairs
        if not plans:
            return
        found = judged(judge, pairs)
        for plan in plans:
            # A long pair went in pieces, and a language model's unread reply passed for neutral.
            exact = () if isinstance(judge, LlmJudge) else filter(window.holds_pair, plan.pairs)
            yield plan.observed(found), {pair: found[pair].verdict for pair in exact}


class _Plan:
    """What one question asks of the judge."""

    def __init__(self, judge: Judge, case: Case, rule: Rule, fast: bool):
        self._case, self._rule, self._fast = case, rule, fast
        self._window = Window(judge, case.question)
        samples = list(dict.fromkeys(x for x in case.samples if x is not None))
        self._has_graph = "similarities" in case.needs or "contradictions" in case.needs
        wanted = list(itertools.product(samples, samples)) if self._has_graph else []
        if "answer_similarities" in case.needs and case.answer is not None:
            wanted += [pair for x in samples for pair in ((case.answer, x), (x, case.answer))]
        self._asked = {pair: self._ask(*pair) for pair in dict.fromkeys(wanted)}
        self._by_token = [
            [
                asked
                for stretch in itertools.batched(tokens, _TOKENS_TOGETHER, strict=False)
                for asked in self._ask_without_each(stretch)
            ]
            for tokens in (case.tokens or () if "relevances" in case.needs else ())
        ]

    @property
    def pairs(self) -> list[Pair]:
        asked = itertools.chain(self._asked.values(), *(self._by_token or ()))
        return [x for x in asked if not isinstance(x, Chances)]

    def observed(self, said: Mapping[Pair, Chances]) -> Observed:
        def chances(asked: _Asked) -> Chances:
            return asked if isinstance(asked, Chances) else said[asked]

        def between(first: str | None, second: str | None) -> Chances:
            is_missing = first is None or second is None
            return CONTRADICTED if is_missing else chances(self._asked[first, second])  # type: ignore[index]

        found: Observed = {}
        _, samples, needs, answer, _ = self._case
        if self._has_graph:
            matrix = np.array([[between(x, y) for y in samples] for x in samples])
            matrix[np.diag_indices(len(samples))] = ENTAILED
            found["contradictions"], found["similarities"] = np.moveaxis(matrix, -1, 0).tolist()
        if "answer_similarities" in needs:
            found["answer_similarities"] = [
                (between(answer, x).entailment + between(x, answer).entailment) / 2 for x in samples
            ]
        if self._by_token:
            found["relevances"] = [
                [max(1 - chances(x).entailment, _LEAST_RELEVANCE) for x in own]
                for own in self._by_token
            ]
        return found

    def _ask(self, first: str, second: str) -> _Asked:
        question = self._case.question
        same = first == second or self._rule.settled(question, first, second)
        if same is None and (not self._fast or may_agree(question, first, second)):
            return self._pair(first, second)
        return ENTAILED if same else CONTRADICTED

    def _ask_without_each(self, tokens: Sequence[str]) -> list[_Asked]:
        """Asks of each token whether the rest of its sample still says the whole."""
        whole, asked = "".join(tokens).strip(), []
        for n in range(len(tokens)):
            # A token that holds only the start of a character goes with the one that ends it.
            end = next((m + 1 for m in range(n, len(tokens)) if tokens[m]), n)
            rest = "".join([*tokens[:n], *tokens[end:]]).strip()
            known = ENTAILED if rest == whole else None if rest else CONTRADICTED
            asked.append(known or self._pair(rest, whole))
        return asked

    def _pair(self, first: str, second: str) -> Pair:
        return as_pair(self._window.question_for(first, second), first, second)
