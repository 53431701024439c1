"""Scoring answers that are already written, with one forward pass each."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxsep.models import lanes
from jaxsep.models.attention import PrefixCache
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.sampling import engine
from jaxsep.sampling.capacity import round_up
from jaxsep.sampling.choice import entropy_of
from jaxsep.sampling.packing import Prompt
from jaxsep.sampling.prefill import Pack
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.programs import Programs
from jaxsep.sampling.state import Decoding


class Scored(NamedTuple):
    """For the `given` tokens of a prompt."""

    log_probs: Float[np.ndarray, " given"]
    entropies: Float[np.ndarray, " given"]
    tbg: Float[np.ndarray, "taps layers D"]
    slt: Float[np.ndarray, "taps layers D"]


class _Marks(NamedTuple):
    """Indices into a pack's flattened rows."""

    before: Int[np.ndarray, " K"]  # of the token before each given one, prompt after prompt
    given: Int[np.ndarray, " K"]
    positions: Int[np.ndarray, "Q 2"]  # TBG and SLT

    @classmethod
    def of(cls, pack: Any, counts: Sequence[int], size: int) -> "_Marks":
        before, given = np.zeros((2, size), np.int32)
        positions, done = np.zeros((len(pack.cells), 2), np.int32), 0
        for place, count in enumerate(counts):
            cells = pack.cells[place, : pack.lengths[place]][-1 - count :]
            before[done : done + count], given[done : done + count] = cells[:-1], cells[1:]
            positions[place], done = cells[[0, -1]], done + count
        return cls(before, given, positions)


def score(
    model: Decoder,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    memory: float = math.inf,
    prefix: Prefix | None = None,
) -> Iterator[tuple[int, Scored]]:
    """Yields each prompt's index, with what `decoding` would have recorded of its given tokens."""
    mesh, prefix = lanes.mesh_of(model.embedding[...]), prefix or Prefix()
    for packer in engine.packers(model, prompts, decoding, memory, prefix):
        capacity = packer.capacity
        cache = prefix.cover(model, Programs(mesh, decoding, capacity), packer)
        most = round_up(max(prompts[index].given for index in packer.pending))
        size = min(capacity.pack_rows * capacity.pack_tokens, capacity.pack_prompts * most)
        while packer.pending:
            share = min(math.ceil(len(packer.pending) / mesh.shape["data"]), capacity.slots)
            taken = [packer.take(range(share)) for _ in range(mesh.shape["data"])]
            members = [a.tickets[a.slots < capacity.slots].tolist() for a in taken]
            counts = [[prompts[index].given for index in own] for own in members]
            sent = [
                (a.pack, _Marks.of(a.pack, n, size)) for a, n in zip(taken, counts, strict=True)
            ]
            found = _program(mesh, decoding.sites)(model, *lanes.to_lanes(mesh, sent), cache)
            log_probs, entropies, states = lanes.from_lanes(mesh, found)
            for lane, (own, ends) in enumerate(zip(members, map(np.cumsum, counts), strict=True)):
                for place, index in enumerate(own):
                    span = lane, slice(ends[place] - prompts[index].given, ends[place])
                    yield index, Scored(log_probs[span], entropies[span], *states[lane, place])


@functools.cache
def _program(mesh: Mesh, sites: Sites) -> Any:
    def score_pack(
        model: Decoder, pack: Pack, marks: _Marks, prefix: list[PrefixCache]
    ) -> tuple[Float[Array, " K"], Float[Array, " K"], Float[Array, "Q 2 taps layers D"]]:
        def pick(x: Float[Array, "B T D"]) -> Float[Array, "Q 2 D"]:
            return jax.lax.collapse(x, 0, 2)[marks.positions]

        result = model(pack.tokens, pack.final_lengths, pack.attention, prefix, sites, pick)
        logits = model.logits(jax.lax.collapse(result.final, 0, 2)[marks.before])
        log_total, entropy = entropy_of(logits)
        chosen = logits[jnp.arange(len(logits)), pack.tokens.ravel()[marks.given]]
        return chosen - log_total, entropy, result.states

    return lanes.per_lane(score_pack, mesh)
