"""Where an answer ends: a table that the device follows token by token, and its twin for text."""

import collections
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsep.errors import InputError
from jaxsep.models.decoder import DecoderConfig
from jaxsep.text.answers import Reply

STOP_STRINGS = ("\n", "Question:", "Context:")


class StopTable(NamedTuple):
    """An automaton over tokens, starting in state 0. "Ink" is characters other than white space.

    A negative state means stopped: it is -1 minus the ink from the stop's start to the token's end.
    """

    transitions: Int[Array, "states V"]
    ink: Int[Array, " V"]

    def answer_lengths(
        self,
        tokens: Int[Array, "*batch T"],
        drawn: Int[Array, "*batch"],
        states: Int[Array, "*batch"],
    ) -> Int[Array, "*batch"]:
        """How many tokens there are up to the last that holds any of the answer's text."""
        columns = jnp.broadcast_to(jnp.arange(tokens.shape[-1]), tokens.shape)
        ink = jnp.where(columns < drawn[..., None], self.ink[tokens], 0)
        answer_ink = ink.sum(-1) + jnp.minimum(states + 1, 0)
        return (ink.cumsum(-1) - ink < answer_ink[..., None]).sum(-1, dtype=jnp.int32)


def end_token_table(config: DecoderConfig) -> StopTable:
    """Stops at the model's end tokens alone, which needs no tokenizer."""
    ends = np.isin(np.arange(config.vocabulary), config.end_tokens).astype(np.int32)
    return StopTable(jnp.asarray(-ends[None]), jnp.asarray(1 - ends))


def stop_table(
    config: DecoderConfig, tokenizer: Any, stop_strings: Sequence[str] = STOP_STRINGS
) -> StopTable:
    """Stops at an end token or a stop string, even one that spans tokens or sits inside one.

    White space before an answer never stops it.
    """
    if isinstance(stop_strings, str) or not all(stop_strings):
        raise InputError(f"Expected a list of non-empty stop strings; got {stop_strings!r}.")
    texts = _token_texts(tokenizer, config.vocabulary)
    # The table follows whole characters, and would never see one that is spelt in bytes.
    if unseen := {c for c in "".join(stop_strings) if not c.isascii()} - set("".join(texts)):
        raise InputError(f"A stop string cannot hold {min(unseen)!r}: no token has it whole.")
    ends = np.isin(np.arange(len(texts)), [*config.end_tokens, tokenizer.eos_token_id])
    partial = sorted({"", *(stop[:n] for stop in stop_strings for n in range(len(stop)))})
    state_of = {text: state for state, text in enumerate(partial, start=1)}
    whole_stop = _any_of(stop_strings)
    begun_stop = re.compile(f"(?:{_any_of(partial).pattern})\\Z")

    def state_after(text: str) -> int:
        if stop := whole_stop.search(text):
            return -1 - _ink(text[stop.start() :])
        return state_of[begun_stop.findall(text)[0]]

    transitions = np.empty((1 + len(partial), len(texts)), np.int32)
    transitions[0] = [state_after(text.lstrip()) if text.strip() else 0 for text in texts]
    transitions[1:] = [state_after(text) for text in texts]
    # What came before matters only to tokens that start with a character of some stop string.
    by_start = collections.defaultdict(list)
    for token, text in enumerate(texts):
        by_start[text[:1]].append(token)
    for begun in partial[1:]:
        tails = [begun[n:] for n in range(len(begun))]
        starts = {s[len(t) : len(t) + 1] for s in stop_strings for t in tails if s.startswith(t)}
        for token in (token for start in starts | {""} for token in by_start[start]):
            transitions[state_of[begun], token] = state_after(begun + texts[token])
    transitions[:, ends] = -1
    ink = np.where(ends, 0, [_ink(text) for text in texts]).astype(np.int32)
    return StopTable(jnp.asarray(transitions), jnp.asarray(ink))


def answer_texts(
    tokenizer: Any,
    config: DecoderConfig,
    drawn: Sequence[Sequence[int]],
    stop_strings: Sequence[str] = STOP_STRINGS,
) -> list[str]:
    """The answers in these drawn tokens: cut at the stop, and stripped of white space."""
    without_ends = [[t for t in tokens if t not in config.end_tokens] for tokens in drawn]
    stop = _any_of(stop_strings)
    return [stop.split(text.lstrip())[0].rstrip() for text in _decode(tokenizer, without_ends)]


def answer_replies(
    tokenizer: Any,
    config: DecoderConfig,
    drawn: Sequence[Sequence[int]],
    stop_strings: Sequence[str] = STOP_STRINGS,
) -> list[Reply]:
    """Returns the answers in these drawn tokens, each marked if it never came to a stop."""
    ends, stop = {*config.end_tokens, tokenizer.eos_token_id}, _any_of(stop_strings)
    has_stopped = (
        not ends.isdisjoint(tokens) or stop.search(text.lstrip())
        for tokens, text in zip(drawn, _decode(tokenizer, list(map(list, drawn))), strict=True)
    )
    texts = answer_texts(tokenizer, config, drawn, stop_strings)
    return [Reply(text, not stopped) for text, stopped in zip(texts, has_stopped, strict=True)]


def _any_of(strings: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, strings)) if strings else "(?!)")


def _ink(text: str) -> int:
    return len("".join(text.split()))


def _decode(tokenizer: Any, sequences: list[list[int]]) -> list[str]:
    return tokenizer.backend_tokenizer.decode_batch(sequences, skip_special_tokens=True)


def _token_texts(tokenizer: Any, vocabulary: int) -> list[str]:
    """What each token adds to a text. Decoded alone, SentencePiece tokens lose their space."""
    anchor = tokenizer.encode("a", add_special_tokens=False)
    start, *texts = _decode(tokenizer, [anchor, *([*anchor, t] for t in range(vocabulary))])
    return [text[len(start) :] for text in texts]
