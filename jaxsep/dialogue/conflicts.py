"""How strongly answers conflict with memory, from 0 to 1.

An NLI model calls many unrelated, true statements a contradiction, and misses many changed answers.
So by default it is asked two easier things: is this the same question, and do the answers agree?
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.dialogue import language
from jaxsep.dialogue.memory import Statement, retrieve
from jaxsep.errors import InputError
from jaxsep.semantics.entailment import NliJudge, Pair
from jaxsep.semantics.equivalence import as_pair, as_statement

_ONE_WAY = 0.8  # the most that entailment in one direction only counts for
_UNRELATED = 0.05  # below this, answers are not compared
_RESTATED = 0.6  # the overlap of words from which two answers are about one thing
_LINKS_AT_ONCE = 1 << 14
_OF_A_SENTENCE = 3  # words with meaning


class Case(NamedTuple):
    memory: Sequence[Statement]
    answers: list[Statement]  # the final one first


Conflicts = list[dict[int, float]]  # for each answer of a case, by earlier turn
Rule = Callable[[NliJudge, Sequence[Case]], list[Conflicts]]


class _Link(NamedTuple):
    """One answer beside one earlier turn."""

    strengths: dict[int, float]  # where its conflict is entered
    earlier: Statement
    now: Statement

    def statements(self) -> Pair:
        old, new = (as_statement(x.question, x.answer) for x in (self.earlier, self.now))
        return old, new

    def answers(self) -> Pair:
        return as_pair(self.now.topic, self.earlier.answer, self.now.answer)


def plain(nli: NliJudge, cases: Sequence[Case]) -> list[Conflicts]:
    """As the paper has it: all of memory, wherever contradiction is the likeliest label."""
    found: list[Conflicts] = [[{} for _ in case.answers] for case in cases]
    links = (
        _Link(strengths, earlier, now)
        for case, conflicts in zip(cases, found, strict=True)
        for strengths, now in zip(conflicts, case.answers, strict=True)
        for earlier in case.memory
    )
    while batch := list(itertools.islice(links, _LINKS_AT_ONCE)):
        labels = nli.probabilities([link.statements() for link in batch]).argmax(-1)
        for link in itertools.compress(batch, labels == _contradiction(nli)):
            link.strengths[link.earlier.turn] = 1.0
    return found


def retrieved(nli: NliJudge, cases: Sequence[Case]) -> list[Conflicts]:
    """Another answer to the same question, or a sentence that denies an earlier one."""
    found: list[Conflicts] = [[{} for _ in case.answers] for case in cases]
    links = [
        _Link(strengths, earlier, now)
        for case, conflicts in zip(cases, found, strict=True)
        for earlier in retrieve(case.memory, case.answers[0])
        for strengths, now in zip(conflicts, case.answers, strict=True)
        if now.commits
    ]
    sameness = _sameness(nli, [(link.earlier.topic, link.now.topic) for link in links])
    related = np.flatnonzero(sameness > _UNRELATED)
    strengths = np.zeros(len(links))
    strengths[related] = sameness[related] * _disagreement(nli, [links[n] for n in related])
    strengths = np.maximum(strengths, _denial(nli, links))
    for link, strength in zip(links, strengths.tolist(), strict=True):
        link.strengths[link.earlier.turn] = strength
    return found


RULES: dict[str, Rule] = {"retrieved": retrieved, "plain": plain}


def _sameness(nli: NliJudge, questions: Sequence[Pair]) -> Float[np.ndarray, " pairs"]:
    """Whether two questions ask for one and the same answer."""
    known = np.array([language.ask_the_same(*pair) for pair in questions], float)
    unknown = np.flatnonzero(np.isnan(known))
    asked = [questions[n] for n in unknown.tolist()]
    chances = _both_ways(nli, asked)
    low, high = np.sort(chances[..., nli.label], axis=-1).T
    # One question often entails a vaguer one. That counts as far as their words are shared.
    shared = np.array([language.overlap(*map(language.content, pair)) for pair in asked])
    entailed = low + (high - low) * np.minimum(shared, _ONE_WAY)
    known[unknown] = entailed * (1 - chances[..., _contradiction(nli)].max(-1))
    return known


def _disagreement(nli: NliJudge, links: Sequence[_Link]) -> Float[np.ndarray, " links"]:
    """Answers agree if either entails the other: one may be more precise."""
    known = np.array([language.differ(x.earlier.answer, x.now.answer) for x in links], float)
    unknown = np.flatnonzero(np.isnan(known))
    chances = _both_ways(nli, [links[n].answers() for n in unknown.tolist()])
    known[unknown] = 1 - chances[..., nli.label].max(-1)
    return known


def _denial(nli: NliJudge, links: Sequence[_Link]) -> Float[np.ndarray, " links"]:
    """Whole sentences stand without their questions, so they can conflict under different ones."""

    def restates(link: _Link) -> bool:
        old, new = (language.content(text) for text in (link.earlier.answer, link.now.answer))
        are_sentences = min(len(old), len(new)) >= _OF_A_SENTENCE
        # "Ann was born in 1950" does not deny "Bob was born in 1950", if Ann was asked about.
        was_asked = (new - old) & language.content(link.now.topic)
        is_open = language.invites_a_new_answer(link.now.topic)
        return (
            are_sentences and language.overlap(old, new) >= _RESTATED and not (was_asked or is_open)
        )

    strengths, chosen = np.zeros(len(links)), [n for n, link in enumerate(links) if restates(link)]
    chances = _both_ways(nli, [(links[n].earlier.answer, links[n].now.answer) for n in chosen])
    strengths[chosen] = _ONE_WAY * chances[..., _contradiction(nli)].min(-1)
    return strengths


def _both_ways(nli: NliJudge, pairs: Sequence[Pair]) -> Float[np.ndarray, "pairs 2 labels"]:
    chances = nli.probabilities([way for a, b in pairs for way in ((a, b), (b, a))])
    return chances.reshape(len(pairs), 2, len(nli.labels))


def _contradiction(nli: NliJudge) -> int:
    if "contradiction" not in nli.labels:
        raise InputError(
            f"Dialogue needs an NLI model with the label 'contradiction'; got {nli.labels}."
        )
    return nli.labels.index("contradiction")
