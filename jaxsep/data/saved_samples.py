"""Reading answers that were sampled elsewhere, as plain lists or as an API returned them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxsep.data.records import Record

MAX_SAMPLES = 1000
_TOKEN_FIELDS = ("log_probs", "logprobs", "token_logprobs")


class SavedSamples(NamedTuple):
    question: str
    texts: list[str]
    # For each sample, its tokens' log-probabilities or a single log-likelihood.
    log_probs: list[list[float]] | None

    @classmethod
    def of(
        cls, record: Record, question: str = "question", samples: str | None = None
    ) -> "SavedSamples":
        if not (asked := record.text(question)):
            raise record.error(f"no {question}. Its fields are {list(record.fields)[:10]}.")
        return cls(asked, *read_samples(record, samples))


def read_samples(
    record: Record, field: str | None = None
) -> tuple[list[str], list[list[float]] | None]:
    items = record.items(field) if field else record.series("sample") or record.items("choices")
    if not (items or record.has(field or "samples") or record.has("sample_1")):
        raise record.error(f"no {field or 'samples'}. Its fields are {list(record.fields)[:10]}.")
    if len(items) > MAX_SAMPLES:
        raise record.error(f"{len(items)} samples are more than the limit of {MAX_SAMPLES}.")
    given = next(filter(None, map(record.items, (*_TOKEN_FIELDS, "log_likelihoods"))), None)
    if given is not None and len(given) != len(items):
        raise record.error(
            f"expected log-probabilities for each of {len(items)} samples; got {len(given)}."
        )
    pairs = [
        _sample(record, x, own) for x, own in zip(items, given or [None] * len(items), strict=True)
    ]
    # A null is a sample that failed. An empty string is an answer.
    kept = [(record.as_text(text, "sample"), own) for text, own in pairs if text is not None]
    log_probs = [_numbers(record, own) for _, own in kept]
    return [text for text, _ in kept], log_probs if log_probs and all(log_probs) else None


def _sample(record: Record, item: Any, log_probs: Any) -> tuple[Any, Any]:
    """An object is OpenAI's chat or completion choice, or vLLM's output."""
    if not isinstance(item, Mapping):
        return item, log_probs
    choice = Record(record.where, item)
    if not (names := [name for name in ("text", "message.content", "content") if choice.has(name)]):
        raise record.error(f"a sample has no text. Its fields are {list(item)[:10]}.")
    own = choice.get("logprobs.content.logprob", "logprobs.token_logprobs")
    total, count = choice.get("cumulative_logprob"), len(choice.items("token_ids"))
    if isinstance(total, int | float):
        own = [total / count] * count if count else total
    return choice.exactly(names[0]), own or choice.get(*_TOKEN_FIELDS) or log_probs


def _numbers(record: Record, value: Any) -> list[float]:
    values = [] if value is None else value if isinstance(value, list) else [value]
    try:
        numbers = [float(x) for x in values]
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not all(-math.inf < x <= 1e-4 for x in numbers):
        raise record.error(f"expected log-probabilities, finite and at most 0; got {value!r:.60}.")
    return numbers
