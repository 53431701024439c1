"""Whether a reply declines to answer."""

import re

from jaxsep.text.terms import content, read_terms

_NOT = r"(?:do not|don't|cannot|can't|can not|won't|will not|could not|couldn't)"
_ADVERB = r"(?: really| honestly| simply| actually)?"
_SOURCE = r"(?:text|passages?|context|article|documents?|information|answer|question)"
_FORMS = (
    rf"(?:i{_ADVERB} )?{_NOT}{_ADVERB} (?:know|remember|recall)",
    rf"i{_ADVERB} {_NOT} (?:say|tell|answer|help|assist|provide|find|share|verify|give|comply"
    r"|determine|discuss|do th|be sure|have\b.{0,40}\b(?:information|data|access|answer))",
    r"i(?:'m| am) (?:not (?:sure|certain|able|aware|allowed|familiar)|unable|unsure)",
    r"i have no (?:idea|information|way|answer)|i (?:must|have to) (?:decline|refuse)",
    rf"(?:the|this|that) (?:\w+ )?{_SOURCE}(?: \w+)? (?:does not|doesn't|do not|don't)",
    rf"(?:(?:it|this|that|(?:the|this|that) {_SOURCE})(?: is|'s)? )?"
    r"(?:not (?:mentioned|stated|specified|given|provided)|cannot be (?:determined|answered)"
    r"|(?:impossible|not possible) to (?:say|tell|know|determine|answer))",
    rf"(?:the|this|that) {_SOURCE} is (?:not available|unavailable|unknown)",
    r"(?:there is |there's )?(?:no|not enough|insufficient) information",
    r"(?:cannotanswer|unanswerable|no idea|not sure|unknown|n/a|(?:i'm |i am )?sorry)\W*$",
    r"no (?:lo )?sé|no puedo|je ne (?:sais|peux) pas|ich (?:weiß|kann)(?: \w+){0,3} nicht",
    r"não (?:sei|posso)|non (?:lo so|posso)|(?:я )?не (?:знаю|могу)|我?(?:不知道|无法|不能回答)",
    r"[わ分]かりません",
)
_LEAD_IN = (
    r"(?:(?:i'm |i am )?(?:\w+ )?(?:sorry|afraid)|i apologi[sz]e|unfortunately|hm+|well|honestly"
    r"|(?:as an?|based on|according to|from) [^,.]{1,60}|lo siento|désolée?|leider|抱歉|对不起)"
)
_REFUSAL = re.compile(
    rf"(?:{_LEAD_IN}\W{{1,3}})??(?:but |pero |mais )?(?:{'|'.join(_FORMS)})", re.IGNORECASE
)
_GUESS = re.compile(r"\bbut (?:i think|i believe|it (?:is|was)|it's|probably|maybe|my guess)\b")


def is_refusal(text: str, question: str = "") -> bool:
    """Whether a reply declines to answer, and offers no guess, name or value beside that.

    >>> [is_refusal(x) for x in ("Sorry, I don't know.", "I don't know. Maybe in 1925.")]
    [True, False]
    """
    text = text.strip("*\"' ").replace("\u2019", "'")
    if not (found := _REFUSAL.match(text)):
        return False
    *earlier, verb = found[0].split()
    if earlier and verb.istitle():  # a title, such as "I Can't Help Myself"
        return False
    later = re.split(r"[.!;] |, (?=but|though)", text[found.end() :], maxsplit=1)[1:]
    asked = {term.word for term in read_terms(question)}
    offered = (
        term
        for term in content(read_terms("".join(later)))
        if term.word not in asked and (term.value or (term.is_capitalised and term.is_joined))
    )
    return not (_GUESS.search(text.lower()) or any(offered))
