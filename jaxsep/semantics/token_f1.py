"""SQuAD's token F1, by which the papers grade short answers."""

import collections
import re
import string
import unicodedata
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(text: str) -> list[str]:
    """Lower case, without ASCII punctuation or English articles."""
    plain = unicodedata.normalize("NFC", text).lower().translate(_NO_PUNCTUATION)
    return re.sub(r"\b(?:a|an|the)\b", " ", plain).split()


def token_f1(answer: str, reference: str) -> float:
    given, wanted = words(answer), words(reference)
    if not wanted:  # "A" or "?" has no words left, and must not match every other such answer
        return float(
            answer.casefold().rstrip(".") == reference.casefold().rstrip(".") and bool(answer)
        )
    overlap = (collections.Counter(given) & collections.Counter(wanted)).total()
    return 2 * overlap / (len(given) + len(wanted))


def passes_f1(answer: str, references: Sequence[str]) -> bool | None:
    """Whether token F1 with some reference is at least one half. None without references."""
    if not references:
        return None
    return any(token_f1(answer, reference) >= 0.5 for reference in references)
