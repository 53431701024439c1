"""What can be told from the words of an English question or answer, without a model."""

import functools
import itertools
import re
import unicodedata

_FUNCTION_WORDS = frozenset(
    """a an the this that these those there here of in on at to for from by with as about into and
    or but if so than then is are was were be been being am do does did done has have had will
    would can could should may might must it its he him his she her they them their i me my you
    your we us our who whom whose what which when where why how s again please""".split()  # noqa: SIM905
)
_NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
    fourteen fifteen sixteen seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
_AS_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS)}
_MONTHS = frozenset(
    """january february march april may june july august september october november
    december""".split()  # noqa: SIM905
)
_AUXILIARIES = frozenset(["is", "are", "was", "were", "do", "does", "did", "has", "have", "had"])
_UNLIKE_FORMS = [
    set(pair) for pair in itertools.combinations(("who", "when", "where", "why", "whether"), 2)
]
_UNLIKE_FORMS += [{"whether", opening} for opening in ("what", "which", "how")]
_SCALES = frozenset(["hundred", "thousand", "million", "billion", "trillion"])
_WORD = re.compile(r"(?<![\w-])-?\d+(?:,\d{3})*(?:\.\d+)?|\d+|[^\W\d_]+(?:'t)?")
_NEGATION = re.compile(r"\b(?:not|no|never|neither|nor|none|cannot|without)\b|n't\b")
_REFUSAL = re.compile(
    r"(?:(?:i'm |i am )?(?:sorry|afraid)|unfortunately|i apologi[sz]e)?\W*(?:but )?"
    r"(?:$|cannotanswer|unanswerable|no idea|not sure|(?:unknown|n/a|none given)\W*$"
    r"|i(?: really)? (?:do not|don't) (?:know|remember|recall|have\b.{0,30}\b(?:information|data))"
    r"|i have no (?:idea|information|way)|i(?:'m| am) (?:not (?:sure|certain|able)|unable|unsure)"
    r"|i (?:can't|cannot|can not|won't) (?:say|tell|answer|help|provide|recall|remember|find|share)"
    r"|(?:the|this) (?:text|passage|context|article) (?:does not|doesn't))"
)
_INVITATION = re.compile(
    r"\belse\b|\banother\b(?! (?:name|word|term))"
    r"|\badditional\b|(?<!the )\bothers?\b|\b(?:any|some|anything|me) more\b"
    r"|\b(?:next|after (?:that|this)|afterwards?|and then|go on|continue)\W*$"
    r"|\binteresting\b"
    r"|^(?:please |can you |could you )?(?:tell|give|name|suggest|write|pick|recommend)(?: me)?"
    r" (?:an?|some|one)\b"
)
_YES = re.compile(
    r"(?:yes|yeah|yep|correct|true|indeed|(?:that's|that is) (?:right|correct|true))\b"
)
_NO = re.compile(
    r"(?:no|nope|false|incorrect|(?:that's|that is) (?:wrong|not \w+))(?:\W*$|[,.!;:])"
)


def _plain(text: str) -> str:
    """Lower case, without accents or the marks that wrap a text."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("\u2019", "'"))
    return " ".join("".join(c for c in letters if not unicodedata.combining(c)).split()).strip(
        "*\"' "
    )


@functools.lru_cache(maxsize=1 << 14)
def words(text: str) -> tuple[str, ...]:
    """With numbers as plain digits."""
    return tuple(_AS_DIGITS.get(x, x).replace(",", "") for x in _WORD.findall(_plain(text)))


@functools.lru_cache(maxsize=1 << 14)
def content(text: str) -> frozenset[str]:
    """The words that carry meaning, cut short so that "founded" meets "founder"."""
    kept = (word for word in words(text) if word not in _FUNCTION_WORDS)
    return frozenset(word if _is_number(word) else word.removesuffix("s")[:5] for word in kept)


def overlap(first: frozenset[str], second: frozenset[str]) -> float:
    """Dice's coefficient."""
    return 2 * len(first & second) / max(len(first) + len(second), 1)


def commits(answer: str) -> bool:
    """A refusal, or silence, commits to nothing."""
    return not _REFUSAL.match(_plain(answer)) if words(answer) else bool(answer.strip(" .\n"))


def invites_a_new_answer(question: str) -> bool:
    """As "what else?" does, and a bare "why?", which is about whatever came last."""
    is_bare = len(words(question)) <= 2 and not content(question)
    return is_bare or bool(_INVITATION.search(_plain(question)))


def ask_the_same(first: str, second: str) -> bool | None:
    """Whether two questions want one and the same answer, or None if their words cannot tell."""
    if invites_a_new_answer(first) or invites_a_new_answer(second):
        return False
    if words(first) == words(second):
        return True
    return False if {_form(first), _form(second)} in _UNLIKE_FORMS else None


def _form(question: str) -> str:
    opening = "".join(words(question)[:1])
    is_request = words(question)[1:2] == ("you",)  # "Can you tell me when ...?"
    return "whether" if opening in _AUXILIARIES and not is_request else opening


def differ(question: str, first: str, second: str) -> bool | None:
    """Whether two answers to one question are incompatible, or None if their words cannot tell."""
    if words(first) == words(second):
        return False if words(first) or first == second else None
    said, other = (_polarity(answer) for answer in (first, second))
    if None not in (said, other) and (
        said != other or min(map(len, map(words, (first, second)))) <= 2
    ):
        return said != other
    if bool(_NEGATION.search(_plain(first))) != bool(_NEGATION.search(_plain(second))):
        return None
    # What the question already says tells nothing, unless it offers the answers to choose from.
    ours, theirs = (set(words(x)) - _FUNCTION_WORDS - set(words(question)) for x in (first, second))
    if not (ours and theirs) or (ours ^ theirs) & _SCALES:
        return None
    if ours <= theirs or theirs <= ours:
        return False
    return True if all(_is_number(word) or word in _MONTHS for word in ours ^ theirs) else None


def _polarity(answer: str) -> bool | None:
    plain = _plain(answer)
    return False if _NO.match(plain) else True if _YES.match(plain) else None


def _is_number(word: str) -> bool:
    return word[-1].isdigit()
