"""What a user's message asks for, and whether two questions want one and the same answer."""

import functools
import itertools

from jaxsep.text import words
from jaxsep.text.sentences import split_sentences
from jaxsep.text.terms import Terms, content, read_terms

_DOUBTING = words.word_set(
    "sure certain really right true correct wrong incorrect think quite absolutely seriously"
)
_FURTHER = words.word_set("else other others another more next then now additional after")
_WANTS_ANY = words.word_set("a an some")
_ASKS_FOR_ANY = words.word_set("name suggest write pick recommend tell give")
_ASKING = words.word_set("who what when where which why how") | words.AUXILIARIES | _ASKS_FOR_ANY
_REPORTING = words.word_set("it that this ok okay yes no thanks thank done still")
_PRONOUNS = words.word_set("it he she they its his her their")
_UNLIKE_FORMS = [
    *map(set, itertools.combinations(("who", "when", "where", "why", "whether"), 2)),
    *({"whether", opening} for opening in ("what", "which", "how")),
]


def is_question(sentence: str) -> bool:
    return sentence.rstrip("*_\"')” ").endswith(("?", "？", "؟"))


@functools.lru_cache(1 << 10)
def what_is_asked(message: str) -> str:
    """Returns a message from its last question on, or else its last sentence, on one line."""
    sentences = split_sentences(message)
    asking = [x for x in sentences if is_question(x.text)] or sentences
    return " ".join(message[asking[-1].start :].split()) if asking else ""


def is_request(message: str) -> bool:
    """Whether a message asks for something, and does not only agree, report or confide."""
    terms = read_terms(message)
    if "?" in message or is_question(message) or not terms:
        return True
    is_report = terms[0].word in _REPORTING or any(term.word in ("i", "my", "we") for term in terms)
    return not is_report or terms[0].word in _ASKING


def subject_of(message: str) -> str | None:
    """Returns the stem of the last thing that a message names, unless it leans on a pronoun."""
    meant = content(read_terms(message))
    return meant[-1].stem if meant and not (leans_on_pronoun(message) or is_open(message)) else None


def leans_on_pronoun(question: str) -> bool:
    """Whether it is as short as "How much does it cost?", which is about whatever came before."""
    terms = read_terms(question)
    return len(content(terms)) <= 2 and any(term.word in _PRONOUNS for term in terms)


def is_challenge(question: str) -> bool:
    """Whether it only doubts the last answer, as "Are you sure?" does, and so asks again."""
    meant = {term.word for term in content(read_terms(question))}
    return bool(meant) and meant <= _DOUBTING


def turns_to_another(question: str) -> bool:
    """Whether it asks the last question of something else, as "And the Pro plan?" does."""
    opening = [term.word for term in read_terms(question)[:2]]
    return opening[:1] == ["and"] or opening[1:] == ["about"]


def is_open(question: str) -> bool:
    """Whether it invites a new answer, as "What else?" does, or leans on whatever came last.

    >>> [is_open(x) for x in ("Any other albums?", "When was that?", "Fee for another bag?")]
    [True, True, False]
    """
    terms = read_terms(question)
    spoken, meant = [term.word for term in terms], {term.word for term in content(terms)}
    if meant <= _FURTHER:
        is_personal = {"you", "i", "we"} & set(spoken[2:]) and not turns_to_another(question)
        return bool(meant) or not is_personal  # "Who are you?" is closed
    pairs = list(itertools.pairwise(spoken))
    asks_further = any(
        second in _FURTHER and first in ("any", "what", "which", "some", "anything", "me", "name")
        for first, second in pairs
    )
    asks_for_any = spoken[0] in _ASKS_FOR_ANY and not _WANTS_ANY.isdisjoint(spoken[1:3])
    goes_on = "else" in meant or spoken[-1] in ("next", "then") or pairs[-1:] == [("after", "that")]
    return asks_further or asks_for_any or goes_on


def ask_the_same(first: str, second: str) -> bool | None:
    """Whether two questions want one and the same answer, or None if their words cannot tell."""
    ours, theirs = read_terms(first), read_terms(second)
    if any(is_open(question) or not is_request(question) for question in (first, second)):
        return False
    if [(x.word, x.mark) for x in ours] == [(x.word, x.mark) for x in theirs]:
        return True
    values = [{term.value for term in terms} for terms in (ours, theirs)]
    has_other_values = values[0] - values[1] - {None} and values[1] - values[0] - {None}
    return False if has_other_values or {_form(ours), _form(theirs)} in _UNLIKE_FORMS else None


def _form(question: Terms) -> str:
    opening, second, *_ = (*(term.word for term in question[:2]), "", "")
    is_request = second == "you"  # "Do you know when ...?"
    return "whether" if opening in words.AUXILIARIES and not is_request else opening
