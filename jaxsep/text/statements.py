"""An answer as statements: its sentences, each worded so that it can be checked by itself."""

import re
from typing import NamedTuple

from jaxsep.text import questions, values, words
from jaxsep.text.claims import is_claim
from jaxsep.text.polarity import yes_or_no
from jaxsep.text.sentences import Sentence, split_sentences
from jaxsep.text.terms import Terms, content, read_terms

_FRAGMENT = 3  # terms with a meaning, at most, in an answer that needs its question
_PRONOUNS = words.word_set("it its he his she her they their this that these those")
_SUBJECT_PRONOUN = re.compile(r"(?:It|He|She|They)(?= )")
# Up to five words before what looks like a verb, or else a first noun with an article or in plural.
_SUBJECT = re.compile(
    r"(?!(?:I|We|You|There|In|On|At|If|For|With)\b)(?:(?:The|An?|Your|Our) )?"
    r"[\w'-]+(?: [\w'-]+){0,4}?"
    r"(?= (?:are|were|have|had|can|will|may|must|(?!(?:this|his|its|as|us) )[a-z]+s|[a-z]{3,}ed) )"
    r"|(?:The|Your|Our) \w+|[A-Z][a-z]{2,}[^\Waiosu]s(?= )"
)


class Statement(NamedTuple):
    """A sentence of an answer."""

    text: str
    start: int
    end: int
    is_claim: bool  # and not a question, a courtesy, a heading or a refusal
    is_fragment: bool  # it means nothing without `lead_in`, as "1889" and "Yes, I do" do
    lead_in: str  # what it goes on from: the question, a list's heading, or a pronoun's sentence
    heading: str  # the last one above it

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
    asked = named = questions.what_is_asked(question)
    sentences, heading, has_claimed = split_sentences(answer), "", False
    for sentence in sentences:
        text, terms, mark = sentence.text, read_terms(sentence.text), _list_mark(answer, sentence)
        is_heading = _is_heading(text, mark) and sentence is not sentences[-1]
        claims = is_claim(text, asked, len(sentences) == 1)
        claims &= not is_heading or any(values.has_unit(term.value) for term in terms)
        is_opening = not has_claimed and (not mark or len(sentences) == 1)
        is_bare = is_opening or all(term.value for term in content(terms) or terms)
        if heading and mark:
            lead_in, is_fragment = heading, len(content(terms)) <= _FRAGMENT
        elif is_bare and questions.is_request(asked) and _needs_question(terms):
            lead_in, is_fragment = asked, True
        else:
            lead_in, is_fragment = named * _opens_with_pronoun(terms), False
        found.append(Statement(*sentence, claims, is_fragment and claims, lead_in, heading))
        heading = text if is_heading else heading
        if claims and not _opens_with_pronoun(terms):
            named = text if subject_of(text) else found[-1].wording
        has_claimed |= claims
    return found


def subject_of(sentence: str) -> str:
    """Returns the noun phrase that a sentence opens with, if it has one.

    >>> subject_of("The late fee is $10."), subject_of("You can pay later.")
    ('The late fee', '')
    """
    return found[0] if (found := _SUBJECT.match(sentence)) else ""


def with_subject(statement: Statement) -> Statement:
    """Returns a statement with the subject of the sentence before in place of its pronoun.

    >>> with_subject(read_statements("A checked bag costs $35. It can weigh 23 kg.")[1]).wording
    'A checked bag can weigh 23 kg.'
    """
    pronoun, subject = _SUBJECT_PRONOUN.match(statement.text), subject_of(statement.lead_in)
    if (
        statement.is_fragment
        or not (pronoun and subject)
        or questions.is_question(statement.lead_in)
    ):
        return statement
    return statement._replace(
        is_fragment=False, lead_in="", text=subject + statement.text[pronoun.end() :]
    )


def _list_mark(answer: str, sentence: Sentence) -> str:
    """Returns the bullet, number or "#" that stands before a sentence on its line."""
    before = answer[max(sentence.start - 12, 0) : sentence.start].rpartition("\n")[2]
    return before.strip() if re.fullmatch(r"\s*(?:[-*+•]|\d+[.)]|#+)\s+", before) else ""


def _is_heading(text: str, mark: str) -> bool:
    is_bold = re.fullmatch(r"\*\*[^*.]+\*\*", text)
    return bool(is_bold) or mark.startswith("#") or text.rstrip("*_ ").endswith((":", "："))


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
