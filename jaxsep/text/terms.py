"""Reading a text as terms: its words and values, each with what the words around it say of it."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterator

import regex

from jaxsep.text import dates, numbers, quantities, values, words
from jaxsep.text.quantities import Quantity
from jaxsep.text.sentences import split_sentences
from jaxsep.text.values import Value

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | {"\u2044": "/", "\u066b": ".", "\u066c": ",", "\u2014": " ; ", "&": " and ", "\xba": "°"}
)
_MARKUP = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"<<[^<>]{0,200}>>|(?<=\S) ?\[\^?\d{1,2}\^?\]", ""),  # a calculator's notes; citations
        (r"(?i) ?\((?:passage|source|document)s? \d[\d, &and]{0,12}\)", ""),
        (r"\\[dt](?=frac)", r"\\"),
        (r"\\sqrt\{(\w{1,9})\}", r"√\1"),
        (r"\$([^$]{0,80}[\\^][^$]{0,80})\$", r"\1"),
        (r"\\frac\{([^{}]{1,40})\}\{([^{}]{1,40})\}", r" \1/\2"),
        (r"\^\{?\\circ\}?", "°"),
        (r"\\times\b|\\cdot(?= ?10\^)", "x"),
        (r"(?<=\p{L})_\{?(?=\d)", ""),
        (r"\$([^$ ]{1,80})\$", r"\1"),
        (r"\\(?:text|mathrm|mathbf|textbf|left|right)\b|\\[()\[\],!]|[\\{}`]|\*\*|\p{Cf}", ""),
        (r"(?<![\w*])[*_]|[*_](?![\w*])(?<! .)", ""),
        (r"(?i)\bcan(?:'t|not)\b", "can not"),
        (r"(?i)\bwon't\b", "will not"),
        (r"(?i)n't\b", " not"),
        (r"(?i)(?<=\p{L})'(?:s|m|d|re|ve|ll)\b", ""),
        (r"(?<=\d)'(?=s\b)", ""),
        (r"\b(\d)' ?(\d\d?)(?:\"|'')", r"\1 ft \2 inches"),
        (
            r"\b(1\d|20)(\d\d)[-/](\d\d)\b(?![-/]\d)",
            lambda x: f"{x[1]}{x[2]}-{x[1] * (x[3] > x[2])}{x[3]}",
        ),
        (
            r"(?<=\d)(?: o'clock)? (?:in the (morning)|in the (?:afternoon|evening))",
            lambda x: " am" if x[1] else " pm",
        ),
        (r"\s+", " "),
    )
]
_DENIALS = words.NEGATIONS | words.word_set("unlike instead")
_ENDS_DENIAL = words.word_set("but and because until although though while only just since so")
_REACH = 3  # how many words with meaning a denial reaches


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Term:
    """A word, or a value with its unit."""

    text: str
    word: str  # folded
    value: Value | None
    is_content: bool  # and not a word such as "the"
    is_joined: bool  # no punctuation parts it from the term before
    is_denied: bool  # as in "not in Paris"
    mark: str  # the punctuation before it
    sentence: int  # its number, from 0

    @property
    def stem(self) -> str:
        return words.stem(self.word)

    @property
    def is_capitalised(self) -> bool:
        return self.text[0].isupper()


Terms = tuple[Term, ...]


@functools.lru_cache(1 << 12)
def read_terms(text: str, language: str = "en") -> Terms:
    """Returns the terms of a text, whose numbers may be spelled out in this language.

    >>> [(x.text, x.is_denied) for x in read_terms("It isn't two km.") if x.is_content]
    [('2 km', True)]
    """
    text = regex.sub(r"(?<=\b\d\d?)\. (?=\p{Lu}\p{Ll}+ \d{4}\b)", " ", text)  # as in "9. Mai 1989"
    sentences = (plain_wording(x.text, language) for x in split_sentences(text))
    return tuple(term for numbered in enumerate(sentences) for term in _terms(*numbered))


def plain_wording(sentence: str, language: str = "en") -> str:
    """Returns a sentence as its terms spell it: without markup, and with numbers in digits."""
    return numbers.in_digits(_plain(sentence), language)


def with_versions(question: str, text: str) -> str:
    """Rewrites "3.10" as "3.10.0" if the question asks for a version, so that it is not 3.1."""
    is_asked = re.search(r"\bversions?\b", question, re.IGNORECASE)
    return re.sub(r"(?<![\d.])v?(\d+\.\d+)(?!\.?\d)", r"\1.0", text) if is_asked else text


def content(terms: Terms) -> Terms:
    return tuple(term for term in terms if term.is_content)


def unasked(terms: Terms, question: Terms) -> Terms:
    """Returns the terms with a meaning that the question does not have."""
    asked = {term.value or term.stem for term in content(question)}
    return tuple(term for term in content(terms) if (term.value or term.stem) not in asked)


def is_same(given: Term, wanted: Term) -> bool:
    """Whether `given` is the word `wanted`, or states its value."""
    if given.value and wanted.value:
        return values.states(given.value, wanted.value)
    return given.stem == wanted.stem


def _plain(sentence: str) -> str:
    """Removes typography and markup, and writes all digits in ASCII."""
    if not sentence.isascii():
        # NFKC alone would turn 2½ into 21/2, and 10² into 102.
        sentence = re.sub(r"(?=[¼-¾⅐-⅞])", " ", sentence.translate(_TYPOGRAPHY))
        sentence = re.sub(r"[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", sentence)
        sentence = unicodedata.normalize("NFKC", sentence)
        sentence = re.sub(r"\d", lambda digit: str(int(digit[0])), sentence)
    sentence = sentence.translate(_TYPOGRAPHY)
    for pattern, replacement in _MARKUP:
        sentence = pattern.sub(replacement, sentence)
    return sentence


def _terms(number: int, sentence: str) -> Iterator[Term]:
    reach, before = 0, None
    for text, value, mark in _tokens(sentence):
        word, is_joined = words.folded(text), mark in ("", "-", "'") and before is not None
        # A capital keeps the meaning of "US", and of the "A" in "vitamin A".
        is_label = text.isupper() and (len(text) > 1 or (is_joined and text != "I"))
        if value is None and (roman := _roman(text, before if is_joined else None)):
            value = Quantity.whole(roman)
        is_content = bool(value) or not (
            word in _DENIALS or (word in words.FUNCTION_WORDS and not is_label)
        )
        reach = reach if is_joined and word not in _ENDS_DENIAL else 0
        yield (before := Term(text, word, value, is_content, is_joined, reach > 0, mark, number))
        reach = _REACH if word in _DENIALS else reach - (is_content and not text[0].isupper())


def _roman(text: str, before: Term | None) -> int | None:
    """A single letter is a numeral only after a name, as in "Henry V"."""
    follows_name = before is not None and before.is_content and before.is_capitalised
    is_numeral = (text.isupper() or text.islower()) and (len(text) > 1 or follows_name)
    return numbers.roman_value(text.upper()) if is_numeral and text != "L" else None


def _tokens(sentence: str) -> list[tuple[str, Value | None, str]]:
    """Returns each word or value, with the punctuation before it."""
    tokens: list[tuple[str, Value | None, str]] = []
    end = 0
    while found := _token_pattern().search(sentence, end):
        value: Value | None = None
        mark, end = sentence[end : found.start()].strip(), found.end()
        if found["moment"]:
            value = dates.read_moment(found)
        elif found["amount"]:
            value, end = quantities.read_quantity(found)
        text = sentence[found.start() : end]
        back = 2 if len(tokens) > 1 and tokens[-1][0] == "and" else 1
        last = tokens[-back][1] if tokens and not mark else None
        if isinstance(last, Quantity) and isinstance(value, Quantity) and last.plus(value):
            start, _, mark = tokens[-back]
            del tokens[-back:]
            text, value = f"{start} {text}", last.plus(value)
        tokens.append((text, value, mark))
    return tokens


@functools.cache
def _token_pattern() -> regex.Pattern[str]:
    code = r"\d+(?:\.\d{1,2}\b){2,}|\d+0s\b|(?<![\d.,:])0\d{2,}\b"  # 1.2.3, 1920s and 007 are words
    return regex.compile(
        rf"(?P<moment>{dates.moment_pattern()})|{code}|(?P<amount>{quantities.AMOUNT})|{words.WORD}",
        regex.VERSION1,
    )
