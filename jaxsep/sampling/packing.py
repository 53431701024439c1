"""Laying prompts out end to end, so that reading them computes almost no padding."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from jaxsep.models.attention import PromptAttention
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.prefill import Pack
from jaxsep.sampling.programs import Admission

_LOOKAHEAD = 32  # prompts that do not fit, passed over while filling a pack


class Prompt(NamedTuple):
    tokens: Int[np.ndarray, " T"]
    seed: UInt32[np.ndarray, " 2"]  # all of its samples' randomness


class Packer:
    """The prompts that wait for a slot, all of which start with the same `shared` tokens."""

    def __init__(
        self,
        prompts: Sequence[Prompt],
        members: Sequence[int],
        shared: int,
        new_tokens: int,
        capacity: Capacity,
    ):
        self.prompts, self.pending = prompts, collections.deque(members)
        self.shared, self.new_tokens, self.capacity = shared, new_tokens, capacity

    def prefix(self) -> Admission:
        """The shared tokens, in the shape of any other pack so that one program reads both."""
        admission, first = self._empty(0), self.prompts[self.pending[0]].tokens
        admission.pack.tokens[0, : self.shared] = first[: self.shared]
        admission.pack.final_lengths[:] = len(first) + self.new_tokens
        admission.pack.attention.positions[0] = np.arange(self.capacity.pack_tokens)
        return admission

    def take(self, free_slots: Sequence[int]) -> Admission:
        """The next prompts, each in the first row with room. A prompt's ticket is its index."""
        admission = self._empty(self.shared)
        pack, row_length = admission.pack, self.capacity.pack_tokens
        used = np.zeros(self.capacity.pack_rows, int)
        place, room = 0, min(len(free_slots), self.capacity.pack_prompts)
        passed_over: list[int] = []
        while self.pending and place < room and len(passed_over) < _LOOKAHEAD:
            index = self.pending.popleft()
            tokens, seed = self.prompts[index]
            length = len(tokens) - self.shared
            if not (fits := used + length <= row_length).any():
                passed_over.append(index)
                continue
            row = fits.argmax()
            columns = used[row] + np.arange(length)
            used[row] += length
            pack.tokens[row, columns] = tokens[self.shared :]
            pack.final_lengths[row, columns] = len(tokens) + self.new_tokens
            pack.attention.positions[row, columns] = np.arange(self.shared, len(tokens))
            pack.attention.segments[row, columns] = place
            pack.cells[place, :length] = row * row_length + columns
            pack.lengths[place] = length
            admission.seeds[place], admission.tickets[place] = seed, index
            admission.slots[place] = free_slots[place]
            place += 1
        self.pending.extendleft(reversed(passed_over))
        return admission

    def _empty(self, prefix_length: int) -> Admission:
        def filled(shape: int | tuple[int, ...], value: int = 0, dtype: type = np.int32) -> Any:
            return np.full(shape, value, dtype)  # host arrays for now, device arrays once sent

        capacity = self.capacity
        rows, places = (capacity.pack_rows, capacity.pack_tokens), capacity.pack_prompts
        pack = Pack(
            tokens=filled(rows),
            final_lengths=filled(rows),
            attention=PromptAttention(filled(rows), filled(rows, -1), filled((), prefix_length)),
            cells=filled((places, capacity.prompt_tokens)),
            lengths=filled(places, 1),
        )
        seeds = filled((places, 2), dtype=np.uint32)
        return Admission(pack, seeds, tickets=filled(places), slots=filled(places, capacity.slots))
