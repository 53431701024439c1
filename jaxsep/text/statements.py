"""An answer as statements: its sentences, each worded so that it can be checked by itself."""

import re
from typing import NamedTuple

from jaxsep.text import words
from jaxsep.text.polarity import yes_or_no
from jaxsep.text.questions import is_question, what_is_asked
from jaxsep.text.refusals import is_refusal
from jaxsep.text.sentences import Sentence, split_sentences
from jaxsep.text.terms import Terms, content, read_terms

_FRAGMENT = 3  # terms with a meaning, at most, in an answer that needs its question
_PRONOUNS = words.word_set("it its he his she her they their this that these those")
_COURTESY = re.compile(
    r"\b(?:thanks?|sorry|apologi[sz]e|hello|hi|hey|glad|happy to|hope|good luck|welcome(?=[.!]|$)"
    r"|(?:let|tell) (?:me|us)|feel free|hesitate|(?:good|great) question|not sure why"
    r"|have an? (?:\w+ )?(?:day|trip|evening|night|weekend|time))\b",
    re.IGNORECASE,
)
_OFFER = re.compile(r"(?i)\bif you(?:'d| would)? (?:like|need|want|wish|have any)\b")
_REACTION = re.compile(r"(?i)(?:\w+[,!]? )?that(?:'s| is| sounds| must be| seems)\b[^,]{0,30}$")
_SUBJECT_PRONOUN = re.compile(r"(?:It|He|She|They)(?= )")
# Up to five words before what looks like a verb, or else the first noun.
_SUBJECT = re.compile(
    r"(?!(?:I|We|You|There|In|On|At|If|For|With)\b)(?:(?:The|An?|Your|Our) )?"
    r"[\w'-]+(?: [\w'-]+){0,4}?"
    r"(?= (?:are|were|have|had|can|will|may|must|(?!(?:this|his|its|as|us) )[a-z]+s|[a-z]{3,}ed) )"
    r"|(?:The|Your|Our) \w+"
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
    asked = named = what_is_asked(question)
    heading, has_claimed = "", False
    for sentence in split_sentences(answer):
        terms = read_terms(sentence.text)
        is_claim, has_pronoun = _is_claim(sentence.text, terms, asked), _opens_with_pronoun(terms)
        if heading and _is_listed(answer, sentence):
            lead_in, is_fragment = heading, len(content(terms)) <= _FRAGMENT
        elif not has_claimed and _is_request(asked) and _needs_question(terms):
            lead_in, is_fragment = asked, True
        else:
            lead_in, is_fragment = named * has_pronoun, False
        found.append(Statement(*sentence, is_claim, is_fragment and is_claim, lead_in))
        heading = sentence.text if _is_heading(sentence.text) else heading
        named = found[-1].wording if is_claim and not has_pronoun else named
        has_claimed |= is_claim
    return found


def with_subject(statement: Statement) -> Statement:
    """Returns a statement with the subject of the sentence before in place of its pronoun.

    >>> with_subject(read_statements("A checked bag costs $35. It can weigh 23 kg.")[1]).wording
    'A checked bag can weigh 23 kg.'
    """
    pronoun, subject = _SUBJECT_PRONOUN.match(statement.text), _SUBJECT.match(statement.lead_in)
    if statement.is_fragment or not (pronoun and subject) or is_question(statement.lead_in):
        return statement
    return statement._replace(
        is_fragment=False, lead_in="", text=subject[0] + statement.text[pronoun.end() :]
    )


def _is_request(message: str) -> bool:
    """Whether it asks for something. A message that tells of its writer does not."""
    return "?" in message or not any(x.word in words.SPEAKER for x in read_terms(message))


def _is_claim(text: str, terms: Terms, question: str) -> bool:
    if not terms or is_question(text) or _is_heading(text) or is_refusal(text, question):
        return False
    has_fact = any(x.value or (x.is_capitalised and x.is_joined) for x in content(terms))
    if _OFFER.search(text) and any(x.word in ("i", "me", "us") for x in terms):
        return bool(re.search(r"\d", text))  # an offer claims no more than any figure in it
    if has_fact:
        return True
    if yes_or_no(terms) is not None and not text.endswith("!"):
        return True
    # A courtesy may lead in to a claim, so every clause must be one or say next to nothing.
    clauses = [x for x in re.split(r"[,;:] | but | - ", text) if len(content(read_terms(x))) > 1]
    is_polite = _COURTESY.search(text) and all(map(_COURTESY.search, clauses))
    is_exclaimed = text.endswith("!") and not clauses and terms[0].word not in ("yes", "no")
    return not (is_polite or is_exclaimed or _REACTION.match(text))


def _is_heading(text: str) -> bool:
    return text.rstrip("*_ ").endswith((":", "："))


def _is_listed(answer: str, sentence: Sentence) -> bool:
    before = answer[max(sentence.start - 12, 0) : sentence.start].rpartition("\n")[2]
    return bool(re.fullmatch(r"\s*(?:[-*+•]|\d+[.)])\s+", before))


def _needs_question(terms: Terms) -> bool:
    """Whether it is too short to be a sentence with a subject and something said of it."""
    meant = content(terms)
    if len(meant) <= 1 or (yes_or_no(terms) is not None and len(meant) <= 2):
        return True
    has_verb = any(x.word in words.AUXILIARIES | words.SPEAKER | {"you"} for x in terms)
    is_named = all(term.is_capitalised or term.value for term in meant)
    return (
        (is_named and _opens_with_pronoun(terms))
        if has_verb
        else is_named or len(meant) <= _FRAGMENT
    )


def _opens_with_pronoun(terms: Terms) -> bool:
    return any(term.word in _PRONOUNS for term in terms[:1])
