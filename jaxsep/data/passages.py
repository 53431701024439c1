"""A context that is given as several passages."""

from typing import Any

from jaxsep.data.literals import unpacked

_TEXTS = ("text", "sentences", "content", "page_content", "paragraph_text", "passage_text")


def joined_passages(context: Any) -> Any:
    """Joins passages into one text, a line each. Any other value is returned as it is.

    >>> joined_passages([["Alder", ["It is small.", " Monks built it."]], "Birch is large."])
    'Alder: It is small. Monks built it.\\nBirch is large.'
    """
    passages = unpacked(context)
    if isinstance(passages, dict) and all(isinstance(x, list) for x in passages.values()):
        rows = zip(*passages.values(), strict=False)  # the hub keeps a list for each field
        if len(set(map(len, passages.values()))) == 1:
            passages = [dict(zip(passages, row, strict=True)) for row in rows]
    if not isinstance(passages, list):
        return context
    texts = [_text(passage) for passage in passages if passage is not None]
    return context if None in texts else "\n".join(filter(None, texts))


def _text(passage: Any) -> str | None:
    """A passage's text after its title, or None if it is no passage."""
    match passage:
        case dict():
            title, body = passage.get("title"), next(filter(None, map(passage.get, _TEXTS)), None)
        case [str(title), list(body)]:
            pass
        case _:
            title, body = None, passage
    sentences: list[Any] = body if isinstance(body, list) else [body]
    if not all(isinstance(sentence, str) for sentence in sentences):
        return None
    text = " ".join(sentence.strip() for sentence in sentences)
    return f"{title}: {text}" if title else text
