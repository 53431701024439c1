"""`jaxsep.sample`: a whole generation as one pure function."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from jaxsep.errors import InputError
from jaxsep.models.decoder import Decoder, Sites, as_batch, padded_attention
from jaxsep.sampling import capacity, prefill
from jaxsep.sampling.cache import empty_cache, empty_prefix
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.state import Decoding, Samples, State
from jaxsep.sampling.step import Queue, step
from jaxsep.sampling.stopping import StopTable, end_token_table


def sample(
    model: Decoder,
    key: PRNGKeyArray,
    prompt_ids: Int[ArrayLike, "B T"],
    mask: Bool[ArrayLike, "B T"] | None = None,
    *,
    max_new_tokens: int = 50,
    num_samples: int = 10,
    temperature: float = 1.0,
    top_k: int = 50,
    top_p: float = 0.9,
    stop: StopTable | None = None,
    layers: Sequence[int] | None = (),
    tap: str = "hidden",
) -> Samples:
    """Samples answers to a batch of prompts. It is pure, and runs under `jit` and `pmap`.

    Args:
        key: One key, or one a prompt, which makes a prompt's samples independent of its batch.
        mask: True on real tokens. Padding may be on either side.
        temperature: 0 is greedy.
        stop: From `stop_table`. Without it, answers end only at the model's end tokens.
        layers: Whose states to return, as `tbg` [B, layers, D] and `slt` [B, N, layers, D].
            None is every layer.
    """
    tokens, real = as_batch(model.config, prompt_ids, mask, max_new_tokens)
    sites = Sites.of(model.config, [tap], layers)
    choice = Choice(temperature, top_k, top_p)
    tracked = num_samples if sites.layers else 0
    decoding = Decoding(max_new_tokens, num_samples, choice, sites, tracked=tracked)
    if not hasattr(key, "dtype"):
        raise InputError(f"Expected a key, such as jax.random.key(0); got {key!r}.")
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape not in ((), (len(tokens),)):
        raise InputError(
            f"Expected one key, or one for each of {len(tokens)} prompts; got {key.shape}."
        )
    keys = key if key.shape else jax.random.split(key, len(tokens))
    return _sample(model, keys, tokens, real, stop or end_token_table(model.config), decoding)


@functools.partial(jax.jit, static_argnames="decoding")
def _sample(
    model: Decoder,
    keys: PRNGKeyArray,
    tokens: Int[Array, "B T"],
    real: Bool[Array, "B T"],
    stop: StopTable,
    decoding: Decoding,
) -> Samples:
    count, length = tokens.shape
    lengths = real.sum(-1)
    pack = prefill.Pack(
        tokens=tokens,
        final_lengths=lengths[:, None] + decoding.max_new_tokens,
        attention=padded_attention(real),
        cells=jnp.argsort(~real, axis=-1) + length * jnp.arange(count)[:, None],
        lengths=lengths,
    )
    no_prefix = empty_prefix(model, 0)
    reading = prefill.read(model, pack, no_prefix, decoding)
    questions = prefill.begin(pack, reading, keys, jnp.arange(count), pack.cells, stop, decoding)
    width = min(count * decoding.num_answers, capacity.full_width(jax.default_backend()))
    # These answers all start together, so all of them may be near the token limit together.
    room = empty_cache(model, width * (decoding.max_new_tokens + 1))
    pool = jax.tree.map(lambda *parts: jnp.concatenate(parts), reading.kept, room)
    widths = capacity.step_widths(width)

    def run_each_width(state: State) -> State:
        """Each runs for as long as it is the narrowest that serves the whole queue."""
        for narrower, own in reversed(list(itertools.pairwise([0, *widths]))):
            suits = functools.partial(_queue_within, narrower, own if own < width else None)
            body = functools.partial(step, model, stop=stop, decoding=decoding, width=own)
            state = jax.lax.while_loop(suits, body, state)
        return state

    state = State(questions, jnp.int32(0), no_prefix, pool)
    state = jax.lax.while_loop(functools.partial(_queue_within, 0, None), run_each_width, state)
    samples = state.questions.samples()
    slt = samples.slt.reshape(count, decoding.num_answers, -1, model.config.width)
    return dataclasses.replace(samples, tbg=samples.tbg[:, 0], slt=slt)


def _queue_within(above: int, up_to: int | None, state: State) -> Bool[Array, ""]:
    length = Queue.of(state.questions).length
    return (length > above) if up_to is None else (length > above) & (length <= up_to)
