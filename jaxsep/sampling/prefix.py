"""The keys and values of the tokens that prompts start with, computed once and kept."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsep.models import lanes
from jaxsep.models.decoder import Decoder
from jaxsep.sampling.packing import Packer, shared_length
from jaxsep.sampling.programs import Programs

_ROOMS = (512, 2048, 8192, 32768)


class Prefix:
    """Pass the same one to several calls on a model, and each computes only what is new."""

    def __init__(self, *, grows: bool = False):
        self._grows = grows
        self._tokens = np.zeros(0, np.int32)
        self._is_long = False
        self._cache: Any = None

    def room(self, tokens: int) -> int:
        """How many tokens to plan for. Each size is compiled anew, so one that grows has few."""
        return next((n for n in _ROOMS if n >= tokens), tokens) if self._grows else tokens

    def known(self, tokens: Int[np.ndarray, " T"]) -> int:
        """How many of these it has computed already."""
        return shared_length(self._tokens, tokens)

    def cover(self, model: Decoder, programs: Programs, packer: Packer) -> Any:
        """Each layer's keys and values for the packer's shared tokens, in every lane."""
        first = packer.prompts[packer.pending[0]]
        tokens = first.tokens[: packer.shared]
        is_long = first.final_length(packer.new_tokens) > model.config.rope.long_after
        known = self.known(tokens) if is_long == self._is_long else 0
        mesh, flat = lanes.mesh_of(model.embedding[...]), lanes.Flat.of(model)
        cache = programs.resize_prefix(None, self._cache) if known else programs.no_prefix(flat)
        for start in range(known, len(tokens), packer.capacity.pack_tokens):
            pack = lanes.to_lanes(mesh, [packer.prefix(start)] * mesh.shape["data"])
            cache = programs.extend_prefix(None, cache, pack, programs.read(flat, pack, cache))
        self._tokens, self._is_long, self._cache = tokens, is_long, cache
        return cache
