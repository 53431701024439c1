"""Where an answer ends: a table that is followed token by token, and its twin for text."""

import collections
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsep.data.prompts import STOP_STRINGS
from jaxsep.errors import InputError
from jaxsep.models.specs import DecoderConfig
from jaxsep.sampling.alignment import visible_length
from jaxsep.text.answers import Reply

NO_STOP_BEGUN = 1  # the state of an answer that has text, and does not end in part of a stop string


class StopTable(NamedTuple):
    """An automaton over tokens, starting in state 0. It works on the host and under `jit`.

    A negative state means stopped: it is -1 minus the visible characters from the stop's start to
    the token's end.
    """

    transitions: Int[np.ndarray, "states V"]
    visible: Int[np.ndarray, " V"]  # each token's characters other than white space
    ends: Bool[np.ndarray, " V"]  # the model's end tokens

    def answer_lengths(
        self,
        tokens: Int[Array | np.ndarray, "*batch T"],
        drawn: Int[Array | np.ndarray, "*batch"],
        states: Int[Array | np.ndarray, "*batch"],
    ) -> Any:
        """Returns how many tokens there are up to the last that holds any of the answer's text."""
        columns = np.arange(tokens.shape[-1]).reshape((1,) * drawn.ndim + (-1,))
        visible = self.visible[tokens] * (drawn[..., None] > columns)
        in_answer = visible.sum(-1) + (states + 1) * (states < 0)
        return (visible.cumsum(-1) - visible < in_answer[..., None]).sum(-1, dtype=np.int32)


def end_token_table(config: DecoderConfig) -> StopTable:
    """Stops at the model's end tokens alone, which needs no tokenizer."""
    ends = np.isin(np.arange(config.vocabulary), config.end_tokens)
    return StopTable(-ends[None].astype(np.int32), (~ends).astype(np.int32), ends)


def stop_table(
    config: DecoderConfig, tokenizer: Any, stop_strings: Sequence[str] = STOP_STRINGS
) -> StopTable:
    """Stops at an end token or a stop string, even one that spans tokens or sits inside one.

    White space before an answer never stops it.
    """
    if isinstance(stop_strings, str) or not all(stop_strings):
        raise InputError(f"Expected a list of non-empty stop strings; got {stop_strings!r}.")
    texts = token_texts(tokenizer, config.vocabulary)
    # The table follows whole characters, and would never see one that is spelt in bytes.
    if unseen := {c for c in "".join(stop_strings) if not c.isascii()} - set("".join(texts)):
        raise InputError(f"A stop string cannot hold {min(unseen)!r}: no token has it whole.")
    ends = np.isin(np.arange(len(texts)), [*config.end_tokens, tokenizer.eos_token_id])
    partial = sorted({"", *(stop[:n] for stop in stop_strings for n in range(len(stop)))})
    state_of = {text: state for state, text in enumerate(partial, start=1)}
    whole_stop = _any_of(stop_strings)
    firsts = _any_of(sorted({stop[0] for stop in stop_strings}))

    def state_after(text: str) -> int:
        if not firsts.search(text):
            return state_of[""]
        if stop := whole_stop.search(text):
            return -1 - visible_length(text[stop.start() :])
        return next(state for n in range(len(text) + 1) if (state := state_of.get(text[n:])))

    transitions = np.empty((1 + len(partial), len(texts)), np.int32)
    transitions[0] = [state_after(text.lstrip()) if text.strip() else 0 for text in texts]
    transitions[1:] = [state_after(text) for text in texts]
    # What came before matters only to tokens that go on with some stop string.
    by_start = collections.defaultdict(list)
    for token, text in enumerate(texts):
        by_start[text[:1]].append((token, text))
    for begun in partial[1:]:
        tails = [begun[n:] for n in range(len(begun))]
        for rest in {s[len(t) :] for s in stop_strings for t in tails if s.startswith(t)}:
            for token, text in by_start[rest[:1]] + by_start[""]:
                if text.startswith(rest) or rest.startswith(text):
                    transitions[state_of[begun], token] = state_after(begun + text)
    transitions[:, ends] = -1
    visible = np.where(ends, 0, list(map(visible_length, texts))).astype(np.int32)
    return StopTable(transitions, visible, ends)


def replies_of(
    tokenizer: Any,
    config: DecoderConfig,
    drawn: Sequence[Sequence[int]],
    stop_strings: Sequence[str] = STOP_STRINGS,
) -> list[Reply]:
    """Returns the text of each answer up to its stop, marked if it never came to one."""
    ends, stop = {*config.end_tokens, tokenizer.eos_token_id}, _any_of(stop_strings)
    texts = _decode(tokenizer, [[t for t in own if t not in ends] for own in drawn])
    parts = (stop.split(text.lstrip(), maxsplit=1) for text in texts)
    return [
        Reply(text.rstrip(), truncated=not rest and ends.isdisjoint(tokens))
        for (text, *rest), tokens in zip(parts, drawn, strict=True)
    ]


def _any_of(strings: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, strings)) if strings else "(?!)")


def _decode(tokenizer: Any, sequences: list[list[int]], *, special: bool = False) -> list[str]:
    return tokenizer.backend_tokenizer.decode_batch(sequences, skip_special_tokens=not special)


def token_texts(tokenizer: Any, vocabulary: int, *, special: bool = False) -> list[str]:
    """Returns what each token adds to a text. Alone, SentencePiece tokens lose their space."""
    anchor = tokenizer.encode("a", add_special_tokens=False)
    anchored = [anchor, *([*anchor, token] for token in range(vocabulary))]
    start, *texts = _decode(tokenizer, anchored, special=special)
    return [text[len(start) :] for text in texts]
