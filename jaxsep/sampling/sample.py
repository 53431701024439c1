"""`jaxsep.sample`: a whole generation as one pure function."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsep.errors import InputError
from jaxsep.models.decoder import Decoder, Sites, as_batch
from jaxsep.sampling import sample_loop
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.stopping import StopTable, end_token_table


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Samples:
    """Answers, with the states of the token before generating and of each answer's last token.

    The first `drawn` tokens include the stop; after them all is 0. The first `lengths` hold the
    answer's text. Log-probabilities are the model's own, and are 0 where they do not count: they
    cover the answer's tokens or, for an empty answer, what ended it.
    """

    tokens: Int[Array, "*B N T"]
    lengths: Int[Array, "*B N"]
    drawn: Int[Array, "*B N"]
    log_probs: Float[Array, "*B N T"]
    entropies: Float[Array, "*B N T"]  # of the distribution that each token came from
    tbg: Float[Array, "*B layers D"]
    slt: Float[Array, "*B N layers D"]

    @property
    def scored(self) -> Int[Array, "*B N"]:
        """How many log-probabilities count. Never 0."""
        return self.lengths + (self.lengths == 0) * self.drawn

    @property
    def log_likelihoods(self) -> Float[Array, "*B N"]:
        return self.log_probs.sum(-1)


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
    params = SamplingParams(max_new_tokens, num_samples, False, temperature, top_k, top_p)
    if not hasattr(key, "dtype"):
        raise InputError(f"Expected a key, such as jax.random.key(0); got {key!r}.")
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape not in ((), (len(tokens),)):
        raise InputError(
            f"Expected one key, or one for each of {len(tokens)} prompts; got {key.shape}."
        )
    keys = key if key.shape else jax.random.split(key, len(tokens))
    stop = stop or end_token_table(model.config)
    return _samples(*sample_loop.run(model, keys, tokens, real, stop, params, sites))


@jax.jit
def _samples(state: sample_loop.State, tbg: Float[Array, "B taps layers D"]) -> Samples:
    shape = len(tbg), len(state.tokens) // len(tbg)
    own = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), state)
    empty = own.lengths == 0
    counts = (
        jnp.arange(own.tokens.shape[-1])[None, None] < (own.lengths + empty * own.drawn)[..., None]
    )
    return Samples(
        tokens=own.tokens,
        lengths=own.lengths,
        drawn=own.drawn,
        log_probs=jnp.where(counts, own.log_probs, 0),
        # A NaN stays even where it does not count, since it may be what ended the answer.
        entropies=jnp.where(counts | jnp.isnan(own.entropies), own.entropies, 0),
        tbg=tbg[:, 0],
        slt=jnp.where(empty[..., None, None], tbg, own.states[:, :, 0]),
    )
