"""Words in any script, spelled so that case, accents and inflection do not matter."""

import functools
import unicodedata

import regex
import snowballstemmer


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = word_set("a an the")
AUXILIARIES = word_set(
    """is are was were be been being am do does did has have had will would shall can could should
    may might must"""
)
FUNCTION_WORDS = (
    ARTICLES
    | AUXILIARIES
    | word_set(
        """this that these those there here of in on at to for from by with as about into and or
        but if so than then it its he him his she her they them their i me my you your we us our
        who whom whose what which when where why how s also either नहीं"""
    )
)
SPEAKER = word_set("i me my mine we us our ours")
NEGATIONS = word_set(
    "not no never neither nor nicht kein keine pas nao niet non не нет ليس ليست 不 没 沒"
)
# These tell one thing from its namesake: West Virginia is not Virginia.
QUALIFIERS = word_set(
    "north south east west northern southern eastern western equatorial new upper lower vice anti"
)
# These do not: President Lincoln is Abraham Lincoln.
TITLES = word_set("mr mrs ms miss dr sir lord lady president king queen saint st mount mt")
# A name may leave off one of these at its end. Any other last word is its main one.
KINDS = word_set(
    """jr sr ocean sea river lake island islands mountain mountains desert city county state
    university college company inc ltd party empire dynasty street airport stadium"""
)
ALTERNATIVES = word_set("or oder ou или أو या 或")

# These scripts put no space between words, or none before a particle.
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
)
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
# Symbols that end a word belong to it, since C++ is not C.
WORD = (
    rf"[{UNSPACED}]\p{{M}}*|(?:\p{{Lu}}\.){{2,}}+"
    rf"|[[\p{{L}}\p{{M}}\d]--[{UNSPACED}]]+(?:(?<![\p{{L}}\d]{{4}})(?:[+#♯♭]+|-(?= |$))(?![\w+#]))?"
    r"|\p{So}"
)
_ACCENT = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\ufe0f\p{Cf}]")
_LATIN_LETTER = regex.compile(r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS )?(\w\w?)(?: WITH |$)")
_STEMMERS = {"LATIN": "english", "CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic"}


def is_unspaced(word: str) -> bool:
    """Whether the word is one character of a script that does not mark where words end."""
    return not word.isascii() and bool(_IS_UNSPACED.match(word))


@functools.lru_cache(1 << 16)
def folded(word: str) -> str:
    """Returns the word in lower case, without accents or the dots of an abbreviation.

    >>> [folded(word) for word in ("Bogotá", "Łódź", "U.S.")]
    ['bogota', 'lodz', 'us']
    """
    word = word.casefold().replace(".", "") if word.endswith(".") else word.casefold()
    if word.isascii():
        return word
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    letters = ((_LATIN_LETTER.match(unicodedata.name(x, "")), x) for x in bare)
    return unicodedata.normalize("NFC", "".join(x[1].lower() if x else own for x, own in letters))


@functools.lru_cache(1 << 16)
def stem(word: str) -> str:
    """Returns a folded word without its inflection, by the main language of its script."""
    script = unicodedata.name(word[0], " ").split(" ")[0] if word else ""
    if script not in _STEMMERS or not 3 < len(word) < 40:
        return word
    return snowballstemmer.stemmer(_STEMMERS[script]).stemWord(word)
