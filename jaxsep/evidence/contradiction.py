"""How strongly a sentence conflicts with one that the same speaker said earlier, from 0 to 1.

An NLI model calls many unrelated sentences a contradiction, and misses many changed answers. So
each pair is put to it in the form that it can answer best.
"""

from collections.abc import Container, Generator, Mapping, Sequence
from typing import NamedTuple

import regex

from jaxsep.evidence.judging import judged, log_odds, sigmoid
from jaxsep.semantics.entailment import Chances, Judge, Pair
from jaxsep.semantics.equivalence import as_pair
from jaxsep.text import agreement, questions, values, words
from jaxsep.text.retrieval import Keys, key_of, keys, keywords, overlap
from jaxsep.text.statements import Statement, subject_of, with_subject
from jaxsep.text.terms import Term, content, plain_wording, read_terms

_ONE_WAY = 0.8  # the most that one question entailing another counts for
_UNRELATED = 0.05  # below this likeness of their questions, answers are not compared
_POSSIBLE = 0.3  # below this chance of contradiction, no second look is taken
_RESTATED = 0.5  # the overlap of words from which two sentences are about one thing
_NEARLY_THE_SAME = 0.75  # and from which they are so even with other values
_LOOSELY_RELATED = 0.45  # the most that other sentences count for, which is too little to flag
# Fitted on DECODE's tuning half, rounded: for each log-odds, for a shared word, and the bias.
_PER_LOG_ODDS, _PER_SHARED_WORD, _BIAS = 0.17, 2.6, -2.3
_LIGHT = words.word_set("like love enjoy realli good great go get lot time too well just")

_Asking = Generator[list[Pair], Mapping[Pair, Chances], float]


class Utterance(NamedTuple):
    """A claim, with what is known of where it was said."""

    statement: Statement
    turn: int  # from 1
    question: str  # what its turn asked
    is_whole_answer: bool  # it answers that question in a few words
    surroundings: str  # it with the sentences beside it
    antecedent: str = ""  # the message that a pronoun in its question goes back to

    @property
    def resolved(self) -> Statement:
        """The statement, with a subject for its pronoun."""
        return with_subject(self.statement)

    @property
    def is_personal(self) -> bool:
        """Whether the speaker is talking of themself."""
        return self.is_own_life or _has(self.statement.text, words.SPEAKER)

    @property
    def is_own_life(self) -> bool:
        """Whether it comes from one person, in the first person or to a question about "you"."""
        is_asked = self.is_whole_answer and _has(self.question, {"you", "your"})
        return is_asked or _has(self.surroundings, {"i", "my", "mine"})


def _has(text: str, wanted: Container[str]) -> bool:
    """A capital inside a sentence makes a name of a word, as in "under My Orders"."""
    plain = (
        x for x in read_terms(text) if not (x.is_joined and x.text.istitle() and x.text != "I")
    )
    return any(term.word in wanted for term in plain)


def conflicts(judge: Judge, pairs: Sequence[tuple[Utterance, Utterance]]) -> list[float]:
    """Returns the strength of the conflict in each (earlier, later) pair."""
    strengths = [0.0] * len(pairs)
    asking = dict(enumerate(_conflict(*pair) for pair in pairs))
    chances: Mapping[Pair, Chances] | None = None
    while asking:  # each round sends all pairs' next questions to the judge together
        asked = []
        for number, steps in list(asking.items()):
            try:
                asked += next(steps) if chances is None else steps.send(chances)
            except StopIteration as done:
                strengths[number] = done.value
                del asking[number]
        chances = judged(judge, asked)
    return strengths


def _conflict(earlier: Utterance, later: Utterance) -> _Asking:
    is_repeated = agreement.settle(later.question, earlier.resolved.text, later.resolved.text)
    if is_repeated or _ask_of_other_things(earlier, later):
        return 0.0
    strength, adds_more = 0.0, _has(later.statement.text, {"also", "too"})
    if not adds_more and earlier.is_whole_answer and later.is_whole_answer:
        sameness = yield from _same_question(earlier.question, later.question)
        if sameness > _UNRELATED:
            strength = sameness * (yield from _other_answer(earlier, later))
            if (
                sameness > _POSSIBLE
                and earlier.statement.is_fragment
                and later.statement.is_fragment
            ):
                return strength
    if _are_listed_together(earlier, later) or _have_other_subjects(earlier, later):
        return strength
    if repaired := _with_later_values(earlier.resolved, later.resolved):
        return max(strength, (yield from _changed_value(earlier, later, repaired)))
    return max(strength, (yield from _denial(earlier, later)))


def _both_ways(
    first: str, second: str
) -> Generator[list[Pair], Mapping[Pair, Chances], list[Chances]]:
    pairs = [(first, second), (second, first)]
    chances = yield pairs
    return [chances[pair] for pair in pairs]


def _same_question(first: str, second: str) -> _Asking:
    """Whether two questions ask for one and the same answer."""
    if (known := questions.ask_the_same(first, second)) is not None:
        return float(known)
    chances = yield from _both_ways(first, second)
    low, high = sorted(x.entailment for x in chances)
    # One question often entails a vaguer one. That counts as far as their words are shared.
    entailed = low + (high - low) * min(overlap(keys(first), keys(second)), _ONE_WAY)
    return entailed * (1 - max(x.contradiction for x in chances))


def _other_answer(earlier: Utterance, later: Utterance) -> _Asking:
    """Answers to one question agree if either entails the other: one may be more precise."""
    question, old, new = later.question, earlier.statement.text, later.statement.text
    if (same := agreement.settle(question, old, new)) is not None:
        return float(not same)
    chances = yield from _both_ways(*as_pair(question, old, new))
    if agreement.share_their_point(question, old, new):
        return min(x.contradiction for x in chances)
    return 1 - max(x.entailment for x in chances)


def _ask_of_other_things(earlier: Utterance, later: Utterance) -> bool:
    """Whether "it" is one thing in the one's question, and another in the other's."""
    subjects = [questions.subject_of(own.antecedent) for own in (earlier, later)]
    stems = [{term.stem for term in read_terms(own.antecedent)} for own in (later, earlier)]
    return all(
        subject and subject not in other for subject, other in zip(subjects, stems, strict=True)
    )


def _are_listed_together(earlier: Utterance, later: Utterance) -> bool:
    """Whether they are items of one list, which names different things."""
    old, new = earlier.statement, later.statement
    return earlier.turn == later.turn and old.lead_in == old.heading == new.lead_in != ""


def _have_other_subjects(earlier: Utterance, later: Utterance) -> bool:
    """Whether each was asked, or goes on, about something that the other never mentions."""
    is_parallel = overlap(keywords(earlier.question), keywords(later.question)) >= _RESTATED
    is_parallel |= questions.turns_to_another(later.question)

    def given(own: Utterance) -> Keys:
        asked = content(read_terms(own.question))
        terms = (*asked, *content(read_terms(own.resolved.lead_in)))
        names = (term for term in terms if term.is_capitalised and term.is_joined)
        label = content(read_terms(own.statement.heading))  # such as "Basic", over its features
        return frozenset(
            map(
                key_of,
                (*label * (len(label) <= 2), *names, *(x for x in asked if x.value or is_parallel)),
            )
        )

    return bool(given(earlier) - _mentioned(later) and given(later) - _mentioned(earlier))


def _mentioned(own: Utterance) -> Keys:
    said = own.statement
    return keys(said.text).union(*map(keys, (own.question, said.lead_in, said.heading)))


def _with_later_values(earlier: Statement, later: Statement) -> str | None:
    """Returns the earlier sentence with the later one's values, if it has others of their kind."""
    old, new = agreement.lone_values("", earlier.text, later.text)
    text = unchanged = plain_wording(earlier.text)
    for term in old:
        rivals = (x for x in new if x.value and term.value and values.differ(x.value, term.value))
        rivals = (
            x for x in rivals if len({_period(earlier, term), _period(later, x)} - {None}) < 2
        )
        if rival := next(rivals, None):
            text, new = text.replace(term.text, rival.text, 1), [x for x in new if x is not rival]
    return None if text == unchanged else earlier._replace(text=text).wording


def _period(statement: Statement, value: Term) -> str | None:
    """Returns the "month" of "$29 a month"."""
    terms = read_terms(statement.text)
    link, period, *_ = (*(x.word for x in terms[terms.index(value) + 1 :][:2]), None, None)
    return period if link in ("a", "an", "per", "each") else None


def _changed_value(earlier: Utterance, later: Utterance, repaired: str) -> _Asking:
    """Two values conflict if the sentences say the same once their values are the same."""
    are_fragments = all(x.is_whole_answer and x.statement.is_fragment for x in (earlier, later))
    # Within one turn, "The price is ..." said twice is about two things.
    if are_fragments or len(_shared_words(earlier, later)) <= (earlier.turn == later.turn):
        return 0.0
    old, new = earlier.resolved, later.resolved
    chances = yield from _both_ways(repaired, new.wording)
    mutual, entailed = sorted(x.entailment for x in chances)
    own_subjects = [
        bool(keywords(subject_of(own.resolved.text)) - _mentioned(other))
        for own, other in ((earlier, later), (later, earlier))
    ]
    if all(own_subjects):  # "members" and "students" are two things, but synonyms entail each other
        return mutual
    if entailed > 0.5 and overlap(keywords(old.text), keywords(new.text)) >= _NEARLY_THE_SAME:
        return entailed
    # With several other values, as in "3 shops in 1990" and "8 by 2020", one explains the rest.
    is_one_change = min(map(len, agreement.lone_values("", old.text, new.text))) == 1
    reconciled = max(entailed, is_one_change * (1 - max(x.contradiction for x in chances)))
    if reconciled < _POSSIBLE:
        return reconciled
    # Sentences that say more than their values conflict if the values alone set them at odds.
    low, high = sorted(x.contradiction for x in (yield from _both_ways(old.wording, new.wording)))
    return max(mutual, reconciled * (low if any(own_subjects) else high))


def _denial(earlier: Utterance, later: Utterance) -> _Asking:
    """A contradiction counts as far as it holds among the sentences around the two."""
    old, new = earlier.resolved, later.resolved
    is_personal, shares = earlier.is_personal and later.is_personal, _shared_words(earlier, later)
    if not (is_personal or shares):
        return 0.0
    alone = (yield [pair := (old.wording, new.wording)])[pair].contradiction
    around = 0.0
    if alone > _POSSIBLE:
        # Where the surroundings would hold both, or drown one, the other direction confirms it.
        is_chat = is_personal and earlier.turn != later.turn
        pair = (earlier.surroundings, later.surroundings) if is_chat else pair[::-1]
        around = (yield [pair])[pair].contradiction
    evidence = _PER_LOG_ODDS * (log_odds(alone) + log_odds(around))
    strength = sigmoid(evidence + _PER_SHARED_WORD * bool(shares) + _BIAS)
    return strength * (1 if _are_related(earlier, later) else _LOOSELY_RELATED)


def _are_related(earlier: Utterance, later: Utterance) -> bool:
    """Whether two claims are plainly about one thing, so that a contradiction can be believed."""
    old, new = earlier.resolved.text, later.resolved.text
    ours, theirs = keywords(old), keywords(new)
    is_denied = _has(old, words.NEGATIONS) != _has(new, words.NEGATIONS)
    is_denied |= _has(old, {"free"}) != _has(new, {"free"}) and bool(
        regex.search(r"\p{Sc}", old + new)
    )
    is_within = 2 * len(ours & theirs) >= min(len(ours), len(theirs)) > 0
    has_one_subject = any(
        key_of(x) in ours & theirs for text in (old, new) for x in content(read_terms(text))[:1]
    )
    if overlap(ours, theirs) >= _RESTATED or (is_denied and is_within and has_one_subject):
        return True
    # A firm says "we" of all that it does, so one of its sentences must deny something.
    is_personal = earlier.is_personal and later.is_personal
    return is_personal and (is_denied or earlier.is_own_life or later.is_own_life)


def _shared_words(earlier: Utterance, later: Utterance) -> Keys:
    return keywords(earlier.resolved.wording) & keywords(later.resolved.wording) - _LIGHT
