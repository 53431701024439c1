"""Reading prompts: each is computed once, and gives the first token of all its answers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsep.models.attention import KeyValue, PrefixCache, PromptAttention
from jaxsep.models.decoder import Decoder
from jaxsep.sampling.choice import Candidates
from jaxsep.sampling.state import Answers, Decoding, Questions
from jaxsep.sampling.stopping import StopTable


class Pack(NamedTuple):
    """The tokens of Q prompts, after their shared prefix, laid out in B rows."""

    tokens: Int[Array, "B T"]
    final_lengths: Int[Array, "B T"]  # of a token's prompt with its longest answer
    attention: PromptAttention
    cells: Int[Array, "Q S"]  # each prompt's tokens, as indices into the flattened rows
    lengths: Int[Array, " Q"]


class Reading(NamedTuple):
    kept: list[KeyValue]  # [B * T, kv, d] for each layer
    candidates: Candidates
    tbg: Float[Array, "Q taps layers D"]


def read(model: Decoder, pack: Pack, prefix: list[PrefixCache], decoding: Decoding) -> Reading:
    last_cells = pack.cells[jnp.arange(len(pack.cells)), pack.lengths - 1]

    def flatten(x: Float[Array, "B T ..."]) -> Float[Array, "cells ..."]:
        return jax.lax.collapse(x, 0, 2)

    def last(x: Float[Array, "B T D"]) -> Float[Array, "Q D"]:
        return flatten(x)[last_cells]

    result = model(pack.tokens, pack.final_lengths, pack.attention, prefix, decoding.sites, last)
    candidates = decoding.choice.candidates(model.logits(last(result.final)))
    return Reading(jax.tree.map(flatten, result.kept), candidates, result.states)


def begin(
    pack: Pack,
    reading: Reading,
    keys: PRNGKeyArray,
    tickets: Int[Array, " Q"],
    entries: Int[Array, "Q S"],
    stop: StopTable,
    decoding: Decoding,
) -> Questions:
    """The slots of freshly read prompts, whose keys and values the caller puts at `entries`."""
    blank, count = Answers.blank(decoding, keys), len(keys)
    own_row = jnp.broadcast_to(jnp.arange(count)[:, None], blank.drawn.shape)
    return Questions(
        tickets=tickets,
        prompt_lengths=pack.lengths,
        prompt_entries=entries.astype(jnp.int32),
        answers=blank.extend(reading.candidates, own_row, blank.growing, stop),
        fed=blank.drawn,
        entries=blank.tokens,
        tbg=reading.tbg,
        slt=jnp.zeros((count, decoding.tracked, *reading.tbg.shape[1:]), reading.tbg.dtype),
        slt_lengths=blank.drawn[:, : decoding.tracked],
    )
