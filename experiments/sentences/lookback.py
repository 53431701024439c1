"""Each attention head's share on the prompt, as in Lookback Lens (Chuang et al. 2024)."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsep.models.attention import KeyValue
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.runs.row import Row


class _SharedPrompt(NamedTuple):
    """Attention for a prompt that is followed by several answers, each blind to the others."""

    positions: Int[Array, " T"]
    owners: Int[Array, " T"]  # 0 for the prompt

    def __call__(self, queries: Array, new: KeyValue, *_: Any) -> tuple[Array, Any]:
        """In place of keys to keep, returns the mean weight on the prompt as a share of that and
        the mean weight on the answer."""
        is_prompt, is_own = self.owners[None] == 0, self.owners[:, None] == self.owners[None]
        seen = (is_prompt | is_own) & jnp.tri(len(queries), dtype=bool)
        scores = jnp.einsum("qhgd,khd->hgqk", queries, new.keys)
        weights = jax.nn.softmax(jnp.where(seen[None, None], scores, -1e30))
        prompt, answer = (
            (weights * x[None, None]).sum(-1) / x.sum(-1)[None, None]
            for x in (seen & is_prompt, seen & is_own)
        )
        shares = jax.lax.collapse(prompt / (prompt + answer), 0, 2).T
        return jnp.einsum("hgqk,khd->qhgd", weights, new.values), shares


def shares(model: Decoder, rows: Sequence[Row]) -> Float[np.ndarray, "S heads"]:
    """Returns each sentence's mean share, for every head of every layer."""
    by_prompt, found = collections.defaultdict(list), {}
    for row in rows:
        by_prompt[tuple(row.prompt_tokens)].append(row)
    for prompt, own in by_prompt.items():
        answers = [row.tokens[0][: row.lengths[0]] for row in own]
        padding = [0] * (-(len(prompt) + sum(map(len, answers))) % 128)
        parts = [prompt, *answers, padding]
        owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        positions = np.concatenate(
            [np.arange(len(x)) + len(prompt) * bool(n) for n, x in enumerate(parts)]
        )
        attention: Any = _SharedPrompt(jnp.array(positions), jnp.array(owners))
        tokens = jnp.array([token for part in parts for token in part])
        kept: Any = model(tokens, len(tokens), attention, None, Sites(), lambda x: x[:1]).kept
        by_token = np.concatenate(kept, -1)
        for number, row in enumerate(own, 1):
            answer = by_token[owners == number]
            found[row.key] = [answer[slice(*x["tokens"])].mean(0) for x in row.sentences]
    return np.array([x for row in rows for x in found[row.key]])
