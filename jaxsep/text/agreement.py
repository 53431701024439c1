"""What the words and values of two answers say of whether they mean the same."""

import functools
import itertools
import re

from jaxsep.text import options, values, words
from jaxsep.text.formulas import as_formula, compact
from jaxsep.text.mentions import Mentions
from jaxsep.text.polarity import yes_or_no
from jaxsep.text.terms import Term, Terms, content, read_terms, unasked, with_versions

_LEAD_IN = words.ARTICLES | words.word_set("it that is was")
_PREPOSITIONS = words.word_set("in on at by")
_PHRASE = 2  # terms, within which a plain word belongs to the name before it


def settle(question: str, first: str, second: str) -> bool | None:
    """Returns whether two answers mean the same, or None if their words cannot tell.

    >>> [settle("How far?", "2 km", x) for x in ("It is 2,000 metres.", "2 miles", "Not far")]
    [True, False, None]
    """
    if offered := options.read_options(question):
        picks = [options.picked_option(answer, offered) for answer in (first, second)]
        if None not in picks:
            return picks[0] == picks[1]
    letters = [options.bare_letter(answer) for answer in (first, second)]
    if None not in letters:
        return letters[0] == letters[1]
    versions = [with_versions(question, answer) for answer in (first, second)]
    if versions != [first, second]:
        named = [set(re.findall(r"\d+(?:\.\d+)+", answer)) for answer in versions]
        if all(named) and named[0].isdisjoint(named[1]):
            return False
    asked, ours, theirs = map(read_terms, (question, first, second))
    if not (ours and theirs):
        return first == second
    formulas = as_formula(first), as_formula(second)
    if any(formulas) and all(
        x or len(own) == 1 for x, own in zip(formulas, (ours, theirs), strict=True)
    ):
        return len({re.sub(r"^\w=(?!=)", "", compact(answer)) for answer in (first, second)}) == 1
    if _are_worded_alike(ours, theirs):
        return True
    said, other = yes_or_no(ours, asked), yes_or_no(theirs, asked)
    if None not in (said, other) and (said != other or min(len(ours), len(theirs)) == 1):
        return said == other
    is_one_sentence = not (ours[-1].sentence or theirs[-1].sentence)
    return False if is_one_sentence and have_other_values(question, first, second) else None


def lone_values(question: str, first: str, second: str) -> list[list[Term]]:
    """Returns the values of each sentence that neither the other nor the question has."""
    asked, ours, theirs = map(read_terms, (question, first, second))
    return [
        [
            term
            for term in (unasked(own, asked) or own)
            if term.value and not any(x.value and values.agree(term.value, x.value) for x in other)
        ]
        for own, other in ((ours, theirs), (theirs, ours))
    ]


def have_other_values(question: str, first: str, second: str) -> bool:
    """Whether each of two sentences has a value of one kind that the other lacks."""
    ours, theirs, lone = read_terms(first), read_terms(second), lone_values(question, first, second)
    # Under one name, "wrote it in 1815" and "was born in 1775" are only different details.
    points = (*_point(question, first), *_point(question, second))
    is_detail = all(lone) and not any(term.value for term in points)
    if (
        is_detail
        and share_their_point(question, first, second)
        and not _have_one_frame(ours, theirs, lone)
    ):
        return False
    is_bare = all(len(content(terms)) == 1 for terms in (ours, theirs))
    return any(
        x.value and y.value and (is_bare or values.are_comparable(x.value, y.value))
        for x, y in itertools.product(*lone)
        if not (x.is_denied or y.is_denied)
    )


def _have_one_frame(ours: Terms, theirs: Terms, lone: list[list[Term]]) -> bool:
    """Whether the same word leads up to a value of each."""
    leads = [
        {word.stem for word, term in itertools.pairwise(content(terms)) if term in own}
        for terms, own in zip((ours, theirs), lone, strict=True)
    ]
    return not leads[0].isdisjoint(leads[1])


def share_their_point(question: str, first: str, second: str) -> bool:
    """Whether each answer gives what the other leads with, as the grader would find it.

    >>> share_their_point("Who wrote Emma?", "Austen", "Jane Austen wrote it in Chawton.")
    True
    """
    question = options.without_options(question)
    points = [_point(question, answer) for answer in (first, second)]
    if not all(points) or any(term.word == "or" for point in points for term in point):
        return False
    if _name_others(question, first, second):
        return False
    if all(len(point) == 1 and point[0].value for point in points):  # one may be more precise
        return values.agree(points[0][0].value, points[1][0].value)  # type: ignore[arg-type]
    return _mentions(question, first).gives(points[1]) and _mentions(question, second).gives(
        points[0]
    )


def _name_others(question: str, first: str, second: str) -> bool:
    """Whether each opens with a name that the other lacks, as after a shared "In 1876"."""
    answers, asked = (read_terms(first), read_terms(second)), read_terms(question)

    def has_own_name(own: Terms, other: Terms) -> bool:
        opening = (x for x in unasked(own, (*asked, *other)) if x.sentence == own[0].sentence)
        return any(x.is_capitalised and x is not own[0] and not x.value for x in opening)

    return has_own_name(*answers) and has_own_name(*answers[::-1])


@functools.lru_cache(1 << 10)
def _mentions(question: str, answer: str) -> Mentions:
    return Mentions(read_terms(answer), read_terms(question))


@functools.lru_cache(1 << 10)
def _point(question: str, answer: str) -> Terms:
    """Returns the first phrase with a name or value that an answer adds to its question.

    An answer without one makes its point with all that its first sentence adds.
    """
    terms = read_terms(answer)
    if not (new := unasked(terms, read_terms(question))):
        return ()
    is_new = set(new).__contains__
    own = [term for term in terms if term.sentence == new[0].sentence]

    def is_name(at: int) -> bool:
        return at < len(own) and is_new(own[at]) and (own[at].is_capitalised or bool(own[at].value))

    if (start := next(filter(is_name, range(len(own))), None)) is None:
        return tuple(term for term in own if is_new(term) or not term.is_content)
    end = start + 1
    while end < len(own) and (own[end].is_joined or own[end].mark == "."):
        is_link = own[end].word in ("and", "or", "of") and is_name(end + 1)
        if not (is_link or is_name(end) or (is_new(own[end]) and end - start < _PHRASE)):
            break
        end += 1
    is_described = start > 0 and own[start].is_joined and is_new(own[start - 1])
    return tuple(own[start - is_described : end])


def _are_worded_alike(first: Terms, second: Terms) -> bool:
    """Whether they differ only in case, punctuation, articles, a lead-in or how values look."""
    ours, theirs = (
        [
            term
            for term in itertools.dropwhile(
                lambda x: x.word in _LEAD_IN and not x.is_content, terms
            )
            if term.is_content or term.word not in words.ARTICLES
        ]
        or list(terms)
        for terms in (first, second)
    )
    ours, theirs = sorted((ours, theirs), key=len)
    if len(theirs) > len(ours) and theirs[0].word in _PREPOSITIONS:  # "in 1969" is "1969"
        theirs = theirs[1:]
    return len(ours) == len(theirs) and all(
        values.states(x.value, y.value) and values.states(y.value, x.value)
        if x.value and y.value
        else x.word == y.word
        for x, y in zip(ours, theirs, strict=True)
    )
