"""Reading answers that were sampled elsewhere, as plain lists or as an API returned them."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxsep.data.literals import Cell, unpacked
from jaxsep.data.records import Record

MAX_SAMPLES = 1000
_TOKEN_FIELDS = ("log_probs", "logprobs", "token_logprobs")


class SavedSamples(NamedTuple):
    texts: list[str]
    log_likelihoods: list[float] | None  # summed; None unless every sample has one
    lengths: list[int] | None  # in tokens; likewise

    @classmethod
    def of(cls, record: Record, field: str | None = None) -> "SavedSamples":
        items = _items(record, field)
        given = next(filter(None, map(record.items, (*_TOKEN_FIELDS, "log_likelihoods"))), None)
        if given is not None and len(given) != len(items):
            raise record.error(
                f"expected log-probabilities for each of {len(items)} samples; got {len(given)}."
            )
        found = map(_sample, [record] * len(items), items, given or [None] * len(items))
        # A null is a sample that failed. An empty string is an answer.
        kept = [(record.as_text(text, "sample"), own) for text, own in found if text is not None]
        sums = [sum(_numbers(record, own)) for _, own in kept if own not in (None, [])]
        lengths = [len(own) for _, own in kept if isinstance(own, list) and own]
        whole = [values if 0 < len(values) == len(kept) else None for values in (sums, lengths)]
        return cls([text for text, _ in kept], *whole)  # type: ignore[arg-type]


def read_saved(
    record: Record, question: str = "question", samples: str | None = None
) -> tuple[str, SavedSamples]:
    if not (asked := record.text(question)):
        fields = "" if record.has(question) else f" Its fields are {list(record.fields)[:10]}."
        raise record.error(f"no {question}.{fields}")
    return asked, SavedSamples.of(record, samples)


def _items(record: Record, field: str | None) -> list[Any]:
    if numbered := record.numbered("sample"):  # by number, the order of the log-probabilities
        numbered.sort(key=lambda name: int(re.sub(r"\D", "", name)))
        fields = dict(record.fields)
        fields.update([(name, fields.pop(name)) for name in numbered])
        record = Record(record.where, fields)
    items = record.items(field) if field else record.series("sample") or record.items("choices")
    if not (items or numbered or record.has(field or "samples")):
        raise record.error(f"no {field or 'samples'}. Its fields are {list(record.fields)[:10]}.")
    if isinstance(text := record.get(field or "samples"), str):
        items = unpacked(Cell(text.strip()))
        if not isinstance(items, list):
            raise record.error(f'expected the samples as a list, ["a", "b"]; got {text!r:.60}.')
    if len(items) > MAX_SAMPLES:
        raise record.error(f"{len(items)} samples are more than the limit of {MAX_SAMPLES}.")
    return items


def _sample(record: Record, item: Any, log_probs: Any) -> tuple[Any, Any]:
    """An object is OpenAI's chat or completion choice, or vLLM's output."""
    if not isinstance(item, Mapping):
        return item, log_probs
    choice = Record(record.where, item)
    if not (names := [name for name in ("text", "message.content", "content") if choice.has(name)]):
        raise record.error(f"a sample has no text. Its fields are {list(item)[:10]}.")
    own = choice.get("logprobs.content.logprob", "logprobs.token_logprobs", *_TOKEN_FIELDS)
    total, count = choice.get("cumulative_logprob"), len(choice.items("token_ids"))
    if isinstance(total, int | float):
        own = [total / count] * count if count else total
    return choice.exactly(names[0]), log_probs if own is None or isinstance(own, Mapping) else own


def _numbers(record: Record, value: Any) -> list[float]:
    try:
        numbers = [float(x) for x in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError, OverflowError):
        numbers = [math.nan]
    if not all(-math.inf < x <= 1e-4 for x in numbers):
        raise record.error(f"expected log-probabilities, finite and at most 0; got {value!r:.60}.")
    return numbers
