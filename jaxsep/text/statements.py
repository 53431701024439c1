"""An answer as statements: its sentences, each worded so that it can be checked by itself."""

import re
from typing import NamedTuple

from jaxsep.text import words
from jaxsep.text.refusals import is_refusal
from jaxsep.text.polarity import yes_or_no
from jaxsep.text.sentences import Sentence, split_sentences
from jaxsep.text.terms import Terms, content, read_terms

_FRAGMENT = 4  # terms with a meaning, at most, in an answer that needs its question
_PRONOUNS = words.word_set("it its he his she her they their this that these those")
_COURTESY = re.compile(
    r"\b(?:thanks?|sorry|apologi[sz]e|hello|hi|hey|glad|happy to|hope|good luck|welcome(?=[.!]|$)"
    r"|(?:let|tell) (?:me|us)|feel free|hesitate|if you(?:'d| would)? (?:like|need|want|wish|have any)"
    r"|have an? (?:\w+ )?(?:day|trip|evening|night|weekend|time)|(?:good|great) question)\b",
    re.IGNORECASE,
)


class Statement(NamedTuple):
    """A sentence of an answer."""

    text: str
    start: int
    end: int
    is_claim: bool  # and not a question, a courtesy, a heading or a refusal
    is_fragment: bool  # it means nothing without `lead_in`, as "1889" and "Yes, I do" do
    lead_in: str  # what it goes on from: the question, a list's heading, or a pronoun's sentence

    @property
    def wording(self) -> str:
        """What a judge reads of it."""
        return f"{self.lead_in} {self.text}".strip() if self.is_fragment else self.text


def read_statements(answer: str, question: str = "") -> list[Statement]:
    """Returns a statement for each sentence of an answer.

    >>> [(x.wording, x.is_claim) for x in read_statements("In 1889. Anything else?", "When?")]
    [('When? In 1889.', True), ('Anything else?', False)]
    """
    found: list[Statement] = []
    asked, heading, named = what_is_asked(question), "", ""
    for sentence in split_sentences(answer):
        terms = read_terms(sentence.text)
        is_claim = _is_claim(sentence.text, terms, asked)
        is_item = bool(heading) and _is_listed(answer, sentence)
        is_first = not any(x.is_claim for x in found[:8]) and len(found) <= 8
        if is_item:
            lead_in, is_fragment = heading, len(content(terms)) <= _FRAGMENT
        elif is_first:
            lead_in, is_fragment = asked, _needs_question(terms)
        else:
            lead_in, is_fragment = named if _opens_with_pronoun(terms) else "", False
        found.append(Statement(*sentence, is_claim, is_fragment and is_claim, lead_in))
        if _is_heading(sentence.text):
            heading = sentence.text
        elif is_claim and not _opens_with_pronoun(terms):
            named = sentence.text
        elif is_first:
            named = asked
    return found


def what_is_asked(message: str) -> str:
    """Returns a message from its last question on, or else its last sentence."""
    sentences = split_sentences(message)
    asking = [x for x in sentences if x.text.endswith(("?", "？", "؟"))] or sentences
    return " ".join(message[asking[-1].start :].split()) if asking else ""


def _is_claim(text: str, terms: Terms, question: str) -> bool:
    bare = text.rstrip("*_\"')” ")
    if (
        not terms
        or bare.endswith(("?", "？", "؟"))
        or _is_heading(text)
        or is_refusal(text, question)
    ):
        return False
    if yes_or_no(terms) is not None or any(
        x.value or (x.is_capitalised and x.is_joined and x.is_content) for x in terms
    ):
        return True
    is_exclaimed = bare.endswith("!") and len(content(terms)) <= 1
    # A courtesy may lead in to a claim, so each clause must be one or say next to nothing.
    clauses = re.split(r"[,;:] | but | - ", text)
    is_polite = any(map(_COURTESY.search, clauses)) and all(
        _COURTESY.search(x) or len(content(read_terms(x))) <= 1 or "if you" in text.lower()
        for x in clauses
    )
    return not (is_exclaimed or is_polite)


def _is_heading(text: str) -> bool:
    return text.rstrip("*_ ").endswith((":", "："))


def _is_listed(answer: str, sentence: Sentence) -> bool:
    before = answer[max(sentence.start - 12, 0) : sentence.start].rpartition("\n")[2]
    return bool(re.fullmatch(r"\s*(?:[-*+•]|\d+[.)])\s+", before))


def _needs_question(terms: Terms) -> bool:
    """Whether it is too short to be a sentence with a subject and something said of it."""
    meant = content(terms)
    if yes_or_no(terms[:1]) is not None and len(meant) <= 2:
        return True
    has_verb = any(x.word in words.AUXILIARIES or x.word in ("i", "we", "you") for x in terms)
    return (
        len(meant) <= (1 if has_verb else _FRAGMENT - 1)
        or all(x.is_capitalised or x.value for x in meant)
        and (not has_verb or _opens_with_pronoun(terms))
    )


def _opens_with_pronoun(terms: Terms) -> bool:
    return any(term.word in _PRONOUNS for term in terms[:1])
