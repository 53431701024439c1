"""When two answers mean the same: jaxsep's rule, and the papers' rule of two-way entailment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxsep.errors import InputError
from jaxsep.semantics.entailment import Judge, Pair, Verdict
from jaxsep.semantics.pieces import Window
from jaxsep.text import agreement
from jaxsep.text.answers import Reply
from jaxsep.text.retrieval import nearest
from jaxsep.text.sentences import split_sentences
from jaxsep.text.statements import read_statements

REFUSAL = "\0refusal"  # stands for every refusal
_RELATED = 0.5  # the overlap of words from which two sentences are about one thing
_MEMBERS_ASKED = 8


class Check(NamedTuple):
    """A pair for the judge, and the least verdict that leaves two answers equivalent."""

    pair: Pair
    least: Verdict


def as_statement(question: str, answer: str) -> str:
    """Returns what a judge reads of an answer."""
    return f"{question} {answer}"


def as_pair(question: str, first: str, second: str) -> Pair:
    return as_statement(question, first), as_statement(question, second)


class ByEntailment:
    """The papers' rule for one question: whole replies are equivalent if each entails the other."""

    def __init__(self, judge: Judge, question: str):
        self.question = question

    @staticmethod
    def compared(question: str, reply: Reply) -> str | None:
        """Returns the text to compare, or None if the reply holds no answer."""
        return reply.text

    @staticmethod
    def settled(question: str, first: str, second: str) -> bool | None:
        """Returns whether two different texts mean the same, or None if a judge must tell."""
        return None

    def checks(self, first: str, second: str) -> list[Check] | None:
        """Returns what the judge must confirm, or None if the answers are known to differ."""
        return _both_ways(self.question, first, second, Verdict.ENTAILMENT)

    def admits(self, members: Sequence[str], answer: str) -> bool:
        """Whether an answer that is equivalent to a cluster's first member may join the cluster."""
        return True


class ByValues(ByEntailment):
    """jaxsep's rule: final answers are compared by their values, and the judge decides the rest."""

    def __init__(self, judge: Judge, question: str):
        self.question, self._window = question, Window(judge, question)

    @staticmethod
    def compared(question: str, reply: Reply) -> str | None:
        return REFUSAL if reply.is_refusal(question) else reply.answer

    @staticmethod
    def settled(question: str, first: str, second: str) -> bool | None:
        return REFUSAL not in (first, second) and agreement.settle(question, first, second)

    def checks(self, first: str, second: str) -> list[Check] | None:
        if (same := self.settled(self.question, first, second)) is not None:
            return [] if same else None
        first, second = map(self._without_courtesy, (first, second))
        ours, theirs = map(self._pieces, (first, second))
        aligned = list(dict.fromkeys(_aligned(ours, theirs)))
        related = [pair for pair, likeness in aligned if likeness >= _RELATED]
        if any(agreement.have_other_values(self.question, *pair) for pair in related):
            return None
        # With one point, either may add detail, as long as nothing in them is at odds.
        has_one_point = agreement.share_their_point(self.question, first, second)
        least = Verdict.NEUTRAL if has_one_point else Verdict.ENTAILMENT
        if not (self._window.holds(first) and self._window.holds(second)):
            return self._all_ways([pair for pair, _ in aligned], least)
        # In a whole paragraph the NLI model overlooks one sentence, so related ones go alone too.
        alone = [pair for pair in related if pair != (first, second)]
        whole = self._all_ways([(first, second)], least) if aligned else []
        return whole + self._all_ways(alone, Verdict.NEUTRAL)

    def admits(self, members: Sequence[str], answer: str) -> bool:
        """ "12" is both "12 miles" and "12 km", and "Smith" is two people, so all members count."""
        founder, *others = members[:_MEMBERS_ASKED]

        def share(first: str, second: str) -> bool:
            return agreement.share_their_point(self.question, first, second)

        return not any(
            agreement.settle(self.question, other, answer) is False
            or (share(founder, other) and share(founder, answer) and not share(other, answer))
            for other in others
        )

    def _without_courtesy(self, answer: str) -> str:
        """Drops the greetings before an answer's first claim, which would pass for its point."""
        claims = (x.start for x in read_statements(answer, self.question) if x.is_claim)
        start = next(claims, 0)
        return (
            answer[start:] if answer[:start].rstrip().endswith(("!", ".")) and start > 4 else answer
        )

    def _pieces(self, answer: str) -> list[str]:
        sentences = [x.text for x in split_sentences(answer)] or [answer]
        return list(dict.fromkeys(x for text in sentences for x in self._window.pieces(text)))

    def _all_ways(self, pairs: Sequence[Pair], least: Verdict) -> list[Check]:
        asked = ((self._window.question_for(*pair), *pair) for pair in dict.fromkeys(pairs))
        return [check for triple in asked for check in _both_ways(*triple, least)]


Rule = type[ByEntailment]
RULES: dict[str, Rule] = {"values": ByValues, "entailment": ByEntailment}


def rule_named(name: str) -> Rule:
    if not isinstance(name, str) or name not in RULES:
        raise InputError(f"Expected clustering by {' or '.join(RULES)}; got {name!r}.")
    return RULES[name]


def _both_ways(question: str, first: str, second: str, least: Verdict) -> list[Check]:
    # A shorter answer seldom entails a longer one, and a "no" saves the other direction.
    short, long = (second, first) if len(second) < len(first) else (first, second)
    return [Check(as_pair(question, *pair), least) for pair in ((short, long), (long, short))]


def _aligned(ours: list[str], theirs: list[str]) -> Iterator[tuple[Pair, float]]:
    """Pairs each piece that only one answer has with the piece most like it in the other."""
    shared = set(ours) & set(theirs)
    lone = [[piece for piece in pieces if piece not in shared] for pieces in (ours, theirs)]
    # The openings answer one question, and so does the little that differs between near copies.
    if ours[0] not in shared and theirs[0] not in shared:
        yield (ours[0], theirs[0]), 1.0
    are_copies = all(lone) and len(shared) >= max(map(len, lone))
    for side, (own, other) in enumerate(((lone[0], lone[1] or theirs), (lone[1], lone[0] or ours))):
        for piece, (place, likeness) in zip(own, nearest(own, other), strict=True):
            pair = (other[place], piece) if side else (piece, other[place])
            yield pair, 1.0 if are_copies else likeness
