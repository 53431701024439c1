"""Replies as APIs give them: OpenAI's and Anthropic's, from a client or a batch, and vLLM's."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxsep.data.literals import Cell, unpacked
from jaxsep.data.records import Record
from jaxsep.text.answers import Reply

TOKEN_FIELDS = ("log_probs", "logprobs", "token_logprobs")
UNKNOWN = -9999  # the log-probability that OpenAI gives a token outside the likeliest
_CONTENTS = ("message.content", "text", "content")
_REASONING = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
_STOP_REASONS = (
    "finish_reason",
    "stop_reason",
    "message.stop_reason",
    "done_reason",
    "incomplete_details.reason",
)
_LIMITS = ("length", "max_tokens", "max_output_tokens", "model_length")
_FAILURES = ("errored", "expired", "canceled", "error")
_CHOICES = ("choices", "outputs")
_ENVELOPES = ("response", "body", "result")


class Sample(NamedTuple):
    reply: Reply | None  # None for a request that failed
    log_probs: Any = None  # a number for each token, or their sum, as yet unchecked
    tokens: Any = None  # the text of each token, likewise


def as_plain_data(value: Any) -> Any:
    """Turns arrays, tuples and the objects of a client into what a file would hold."""
    if type(value).__name__ in ("NAType", "NaTType"):  # what pandas holds for a missing value
        return None
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    elif hasattr(value, "model_dump"):  # the OpenAI client's, and other Pydantic models
        value = value.model_dump(warnings=False)
    elif hasattr(value, "outputs") and hasattr(value, "request_id"):  # vLLM's RequestOutput
        value = {"outputs": value.outputs}
    elif dataclasses.is_dataclass(value):  # vLLM's CompletionOutput and Logprob
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: as_plain_data(field) for name, field in value.items()}
    return list(map(as_plain_data, value)) if isinstance(value, list | tuple) else value


def read_samples(row: Record, item: Any) -> Iterator[Sample]:
    """Yields the samples in one item of a row: a text, a choice, or a whole completion."""
    if isinstance(item := _spelled_object(item) or item, Mapping):
        yield from _read_object(row, Record(row.where, item))
    elif item is None or isinstance(item, str | int | float):
        yield Sample(None if item is None or item != item else Reply(row.as_text(item, "sample")))
    elif (
        isinstance(item, list)
        and item
        and all(isinstance(x, Mapping) and "type" in x for x in item)
    ):
        yield from _read_object(row, Record(row.where, {"content": item}))
    else:
        raise row.error(
            "expected each sample as text, or as a choice or completion of OpenAI or vLLM; "
            f"got a {type(item).__name__}."
        )


def holds_samples(record: Record) -> bool:
    """Whether it is a completion, or a batch's line with a completion or an error."""
    is_wrapped = any(isinstance(unpacked(record.get(name)), Mapping) for name in _ENVELOPES)
    return any(map(record.has, _CHOICES)) or is_wrapped or record.get("error") is not None


def message_text(content: Any) -> str | None:
    """Returns the text of a message's content, which may be parts. Reasoning parts are left out."""
    if not isinstance(content, list):
        return content
    texts = [
        part if isinstance(part, str) else part.get("text")
        for part in content
        if isinstance(part, str) or (isinstance(part, Mapping) and not is_reasoning(part))
    ]
    found = [text for text in texts if isinstance(text, str)]
    return "".join(found) if found else None


def _spelled_object(item: Any) -> Mapping[str, Any] | None:
    """A text may spell out a whole choice or completion. Any other JSON is a model's answer."""
    if not (isinstance(item, str) and isinstance(found := unpacked(Cell(item)), Mapping)):
        return None
    return found if "finish_reason" in found or {"choices", "model"} <= set(found) else None


def is_reasoning(part: Mapping[str, Any]) -> bool:
    """Whether a part of a message's content is the model's reasoning."""
    return bool(part.get("thought")) or any(x in str(part.get("type")) for x in ("think", "reason"))


def _read_object(row: Record, found: Record) -> Iterator[Sample]:
    is_failed = found.get("error") is not None or found.get("type") in _FAILURES
    if is_failed or found.get("status_code") not in (None, 200):
        yield Sample(None)
        return
    for name in _ENVELOPES:
        if isinstance(inner := unpacked(found.get(name)), Mapping):
            yield from _read_object(row, Record(row.where, inner))
            return
    if choices := next(filter(None, map(found.items, _CHOICES)), None):
        yield from (sample for choice in choices for sample in read_samples(row, choice))
    elif found.get("output") is not None and found.has("status"):  # the Responses API
        messages = [x for x in found.children("output", "item") if x.get("type") == "message"]
        parts = [part for message in messages for part in message.items("content")]
        tokens = [token for part in parts for token in part.get("logprobs") or ()]
        own = {"message": {"content": parts}, "logprobs": {"content": tokens}}
        yield _read_choice(row, Record(row.where, {**found.fields, **own}))
    elif any(map(found.has, (*_CONTENTS, "message.role", "refusal"))):
        yield _read_choice(row, found)
    elif not any(map(found.has, _CHOICES)):
        raise row.error(f"a sample has no text. Its fields are {list(found.fields)[:10]}.")


def _read_choice(row: Record, choice: Record) -> Sample:
    content = next((choice.exactly(name) for name in _CONTENTS if choice.has(name)), None)
    parts = [x for x in content if isinstance(x, Mapping)] if isinstance(content, list) else []
    stop = str(choice.get(*_STOP_REASONS)).lower()
    refusals = (choice.get("message.refusal", "refusal"), *(x.get("refusal") for x in parts))
    refusal = next(filter(None, refusals), None)
    is_refused = bool(refusal) or stop in ("content_filter", "refusal")
    reasons = choice.get(*_REASONING, *(f"message.{name}" for name in _REASONING)) is not None
    text = refusal or message_text(content)
    is_absent = (
        text is None
        or stop == "abort"
        or (not str(text).strip() and (reasons or stop == "tool_calls"))
    )
    if is_absent and not (is_refused or stop in _LIMITS):
        return Sample(None)
    reply = Reply(row.as_text(text, "sample"), stop in _LIMITS, is_refused)
    tokens = choice.get("logprobs.content.token", "logprobs.tokens", "tokens")
    return Sample(reply, _log_probs(choice), tokens)


def _log_probs(choice: Record) -> Any:
    tokens, by_token = choice.items("token_ids"), choice.items("logprobs")
    if isinstance(total := choice.get("cumulative_logprob"), int | float):
        return [total / len(tokens)] * len(tokens) if tokens and total > UNKNOWN else total
    if tokens and len(tokens) == len(by_token) and all(isinstance(x, Mapping) for x in by_token):
        # vLLM gives each place its likeliest tokens, with the chosen one among them.
        chosen = (
            x.get(token, x.get(str(token))) for token, x in zip(tokens, by_token, strict=True)
        )
        return [x.get("logprob") if isinstance(x, Mapping) else x for x in chosen]
    names = ("content.logprob", "refusal.logprob", "token_logprobs")
    found = choice.get(*(f"logprobs.{name}" for name in names), *TOKEN_FIELDS)
    return None if isinstance(found, Mapping) else found
