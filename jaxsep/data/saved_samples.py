"""Reading a row's answers that were sampled elsewhere, with their log-probabilities."""

import contextlib
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.data.completions import TOKEN_FIELDS, UNKNOWN, Sample, holds_samples, read_samples
from jaxsep.data.literals import Cell, unpacked
from jaxsep.data.messages import chat_field, chat_of, last_question
from jaxsep.data.records import Record
from jaxsep.errors import InputError
from jaxsep.text.answers import Reply

MAX_SAMPLES = 1000


class SavedSamples(NamedTuple):
    replies: list[Reply]
    log_probs: list[list[float] | float | None]  # for each token, or their sum; None if unknown
    tokens: list[list[str]] | None = None  # the text of each, if all are known

    @classmethod
    def of(cls, record: Record, field: str | None = None) -> SavedSamples:
        items = _items(record, field)
        if len(items) <= MAX_SAMPLES:  # one item may be a whole completion, with many samples
            items = [sample for item in items for sample in read_samples(record, item)]
        if len(items) > MAX_SAMPLES:
            raise record.error(f"{len(items)} samples are more than the limit of {MAX_SAMPLES}.")
        given = next(filter(None, map(record.items, (*TOKEN_FIELDS, "log_likelihoods"))), None)
        if given is not None and len(given) != len(items):
            raise record.error(
                f"expected log-probabilities for each of {len(items)} samples; got {len(given)}."
            )
        listed = record.items("tokens")
        listed = listed if len(listed) == len(items) else [None] * len(items)
        # A null is a sample that failed. An empty string is an answer.
        kept = [
            (reply, _checked(record, beside if own is None else own), tokens or others)
            for (reply, own, tokens), beside, others in zip(
                items, given or [None] * len(items), listed, strict=True
            )
            if reply is not None
        ]
        has_tokens = kept and all(_are_tokens(tokens, own) for _, own, tokens in kept)
        by_token = [tokens for _, _, tokens in kept] if has_tokens else None
        return cls([reply for reply, _, _ in kept], [own for _, own, _ in kept], by_token)

    @property
    def texts(self) -> list[str]:
        return [reply.text for reply in self.replies]

    @property
    def log_likelihoods(self) -> list[float] | None:
        """Each sample's summed log-probability, if all have one."""
        sums = [sum(x) if isinstance(x, list) else x for x in self.log_probs if x is not None]
        return sums if 0 < len(sums) == len(self.replies) else None

    @property
    def lengths(self) -> list[int] | None:
        """Each sample's number of tokens, if all are known."""
        lengths = [len(x) for x in self.log_probs if isinstance(x, list)]
        return lengths if 0 < len(lengths) == len(self.replies) else None

    def only(self, places: list[int]) -> SavedSamples:
        return SavedSamples._make(x and [x[n] for n in places] for x in self)


class SavedRow(NamedTuple):
    question: str
    samples: SavedSamples
    answer: Reply | None = None  # the one that is to be trusted or not
    answer_log_probs: list[float] | None = None
    states: Float[np.ndarray, "samples D"] | None = None


def listed_samples(record: Record, field: str | None = None) -> list[Reply]:
    """Returns the samples of a row that need not have any."""
    has_samples = record.get(field or "samples") is not None or record.numbered("sample")
    return SavedSamples.of(record, field).replies if has_samples else []


def read_saved(
    record: Record, question: str = "question", samples: str | None = None
) -> tuple[str, SavedSamples]:
    """Returns a row's question and samples. lm-evaluation-harness keeps the question in `doc`."""
    field = chat_field(record, question)
    is_chat = field == question or (field and not record.text(question))
    asked = last_question(chat_of(record, field)) if field and is_chat else None
    if not (asked := asked or record.text(question, f"doc.{question}")):
        hint = (
            f" Its fields are {list(record.fields)[:10]}; --question_column names the one to read."
        )
        raise record.error(f"no {question}.{'' if record.has(question) else hint}")
    return asked, SavedSamples.of(record, samples)


def read_saved_row(
    record: Record, question: str = "question", samples: str | None = None
) -> SavedRow:
    """Returns a row's question and samples, with what else the estimators can use."""
    asked, saved = read_saved(record, question, samples)
    answer, own = None, None
    with contextlib.suppress(InputError):  # many files keep their references under this name
        answer, own, _ = next(
            read_samples(record, unpacked(record.exactly("answer"))), Sample(None)
        )
    log_probs = _checked(record, record.items("answer_log_probs") or own)
    if answer and not answer.text and record.has("answer_log_probs"):
        log_probs = log_probs or [0.0]  # an empty answer has no tokens
    log_probs = log_probs if isinstance(log_probs, list) else None
    return SavedRow(asked, saved, answer, log_probs, _states(record, len(saved.replies)))


def _states(record: Record, count: int) -> Float[np.ndarray, "samples D"] | None:
    if not (listed := record.items("sample_states")):
        return None
    with contextlib.suppress(TypeError, ValueError):
        states = np.array(listed, np.float32)
        if states.ndim == 2 and len(states) == count and np.isfinite(states).all():
            return states
    raise record.error(f"expected sample_states as {count} lists of finite numbers, of one length.")


def _are_tokens(tokens: Any, log_probs: Any) -> bool:
    are_lists = isinstance(tokens, list) and isinstance(log_probs, list)
    return are_lists and len(tokens) == len(log_probs) and all(isinstance(x, str) for x in tokens)


def _items(record: Record, field: str | None) -> list[Any]:
    if isinstance(text := record.get(field or "samples"), str):
        if not isinstance(items := unpacked(Cell(text.strip())), list | Mapping):
            raise record.error(f'expected the samples as a list, ["a", "b"]; got {text!r:.60}.')
        return items if isinstance(items, list) else [items]
    if record.has(field or "samples") and (field or not record.numbered("sample")):
        return record.items(field or "samples") or ([] if field else record.items("choices"))
    if not field and (numbered := record.numbered("sample")):
        numbered.sort(key=lambda name: int(re.sub(r"\D", "", name)))  # as the log-probabilities are
        fields = dict(record.fields)
        fields.update([(name, fields.pop(name)) for name in numbered])
        return Record(record.where, fields).series("sample")
    if not field and (items := record.series("sample")):
        return items
    if not field and record.has("resps"):  # lm-evaluation-harness has a list for each request
        return [
            x for own in record.items("resps") for x in (own if isinstance(own, list) else [own])
        ]
    if not field and holds_samples(record):
        return [record.fields]
    raise record.error(f"no {field or 'samples'}. Its fields are {list(record.fields)[:10]}.")


def _checked(record: Record, value: Any) -> list[float] | float | None:
    """A sample's log-probabilities are missing if that of any of its tokens is."""
    try:
        listed = value if isinstance(value, list) else [value]
        numbers = [math.nan if x is None else float(x) for x in listed]
    except TypeError, ValueError, OverflowError:
        numbers = [math.inf]
    if any(x > 1e-4 for x in numbers):
        raise record.error(f"expected log-probabilities, which are at most 0; got {value!r:.60}.")
    if not (numbers and all(x > UNKNOWN for x in numbers)):
        return None
    return numbers if isinstance(value, list) else numbers[0]
