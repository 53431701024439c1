"""What can be told from the words of a question or an answer, without a model.

The rules overrule the NLI model, so they settle only what is plain. Their word lists are English.
"""

import decimal
import functools
import itertools
import re
import unicodedata

from jaxsep.text.refusals import is_refusal


def _list(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_FUNCTION_WORDS = _list(
    """a an the this that these those there here of in on at to for from by with as about into and
    or but if so than then is are was were be been being am do does did done has have had will
    would can could should might must it its he him his she her they them their i me my you your
    we us our who whom whose what which when where why how s again please ok okay thanks thank"""
)
_OPENERS = _list("it that s is was would be the a an in on at answer i think believe")
_AUXILIARIES = _list("is are was were do does did has have had")
MONTHS = _list(
    "january february march april may june july august september october november december"
)
SPELLED = _list(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty"""
)
_AS_DIGITS = {word: str(number) for number, word in enumerate(SPELLED)}
_UNLIKE_FORMS = [
    *map(set, itertools.combinations(("who", "when", "where", "why", "whether"), 2)),
    *({"whether", opening} for opening in ("what", "which", "how")),
]

_NUMBER = r"(?:(?<![\w.-])-)?(?:\d+(?:,\d{3})*(?:\.\d+)?|(?<![\w.])\.\d+)"
_TOKEN = re.compile(
    rf"{_NUMBER}|(?<=\w)-(?![\w-])|(?<= )-(?= ?\d)|[^\s\d,.;:!?'\"`()\[\]-]+(?:'t)?"
)
_FOREIGN_PUNCTUATION = dict.fromkeys(
    map(ord, "\u00a1\u00bf\u00ab\u00bb\u201c\u201d\u3001\u3002\u0964\u061f"), " "
) | dict.fromkeys(map(ord, "\u2013\u2014"), "-")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_INVITATION = re.compile(
    r"\belse\b|\banother\b(?! (?:name|word|term))|\badditional\b|\binteresting\b"
    r"|\b(?:any|what|which|some) others?\b|\b(?:any|some|anything|me) more\b"
    r"|\b(?:next|after (?:that|this)|afterwards?|then|go on|continue|elaborate|try again)\W*$"
    r"|^(?:please |can you |could you )?"
    r"(?:(?:name|suggest|write|pick|recommend)(?: me)? (?:an?|some)\b"
    r"|(?:tell|give) me (?:an?|some) (?:\w+ )?(?:joke|story|example|fact|idea|tip))"
)
_CHALLENGE = re.compile(
    r"(?:are you (?:\w+ )?(?:sure|certain)(?: about \w+)?|really|is that (?:right|true)"
    r"|(?:no, )?(?:i think )?(?:that's|that is|you're|you are) (?:wrong|incorrect|not right))\W*$"
)
_YES = re.compile(
    r"(?:yes|yeah|yep|correct|true|(?:that's|that is) (?:right|correct))(?:\W*$|[,.!;:])"
)
_NO = re.compile(
    r"(?:no|nope|false|incorrect|(?:that's|that is) (?:wrong|not right))(?:\W*$|[,.!;:](?! ?\d))"
)
_ASSURANCE = re.compile(r"i(?:'m| am)(?: \w+)? (?:sure|certain|confident|positive)\W*$|absolutely")


def _plain(text: str) -> str:
    """Lower case and ASCII digits, without emphasis or citation marks."""
    text = unicodedata.normalize("NFKC", text).casefold().translate({0x2019: "'", 0x2212: "-"})
    text = text.translate(_FOREIGN_PUNCTUATION)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    return " ".join(re.sub(r"\*\*|(?<=\S) ?\[\d+\]", "", text).split()).strip("*\"' ")


@functools.lru_cache(maxsize=1 << 14)
def words(text: str) -> tuple[str, ...]:
    """With numbers as plain digits. Symbols are kept: C is not C++."""
    return tuple(_AS_DIGITS.get(x, x).replace(",", "") for x in _TOKEN.findall(_plain(text)))


@functools.lru_cache(maxsize=1 << 14)
def content(text: str) -> frozenset[str]:
    """The words that carry meaning, cut short so that "founded" meets "founder"."""
    found: set[str] = set()
    for word in set(words(text)).difference(_FUNCTION_WORDS):
        if _UNSPACED.search(word):
            found.update(word[n : n + 2] for n in range(max(len(word) - 1, 1)))
        else:
            found.add(word if _is_number(word) else word.removesuffix("s")[:5])
    return frozenset(found)


def overlap(first: frozenset[str], second: frozenset[str]) -> float:
    """Dice's coefficient."""
    return 2 * len(first & second) / max(len(first) + len(second), 1)


def commits(question: str, answer: str) -> bool:
    """A refusal commits to nothing, and "yes, I am sure" to nothing new."""
    plain = _plain(answer)
    if is_challenge(question) and (_YES.match(plain) or _ASSURANCE.match(plain)):
        return False
    if not any(character.isalnum() for character in plain):
        return bool(words(answer))
    return not is_refusal(answer, question)


def is_challenge(question: str) -> bool:
    """As "are you sure?" is. It asks the last question again."""
    return bool(_CHALLENGE.match(_plain(question)))


def invites_a_new_answer(question: str) -> bool:
    """As "what else?" does, and "when was that?", which is about whatever came last."""
    is_personal = {"you", "i", "we"} & set(words(question)[2:])  # "Who are you?"
    return not (content(question) or is_personal) or bool(_INVITATION.search(_plain(question)))


def ask_the_same(first: str, second: str) -> bool | None:
    """Whether two questions want one and the same answer, or None if their words cannot tell."""
    if invites_a_new_answer(first) or invites_a_new_answer(second):
        return False
    if words(first) == words(second):
        return True
    return False if {_form(first), _form(second)} in _UNLIKE_FORMS else None


def _form(question: str) -> str:
    opening = "".join(words(question)[:1])
    is_request = words(question)[1:2] == ("you",)  # "Do you know when ...?"
    return "whether" if opening in _AUXILIARIES and not is_request else opening


def differ(first: str, second: str) -> bool | None:
    """Whether two answers to one question are incompatible, or None if their words cannot tell."""
    ours, theirs = (
        tuple(itertools.dropwhile(_OPENERS.__contains__, words(x))) or words(x)
        for x in (first, second)
    )
    if ours == theirs:
        return False
    said, other = _polarity(first), _polarity(second)
    if None not in (said, other) and (said != other or min(len(ours), len(theirs)) == 1):
        return said != other
    if len(ours) != len(theirs) or sorted(ours) == sorted(theirs):
        return None
    # Word for word the same, but for a number or a month.
    changes = [_differ_in_value(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    return None if None in changes else any(changes)


def _differ_in_value(first: str, second: str) -> bool | None:
    if first in MONTHS and second in MONTHS:
        return True
    if not (_is_number(first) and _is_number(second)):
        return None
    is_short_year = {len(first), len(second)} == {2, 4} and first[-2:] == second[-2:]
    return None if is_short_year else decimal.Decimal(first) != decimal.Decimal(second)


def _polarity(answer: str) -> bool | None:
    plain = _plain(answer)
    return False if _NO.match(plain) else True if _YES.match(plain) else None


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"-?\d*\.?\d+", word))
