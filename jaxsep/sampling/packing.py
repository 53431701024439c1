"""Laying prompts out end to end, so that reading them computes almost no padding."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from jaxsep.data.questions import digest
from jaxsep.errors import InputError
from jaxsep.models.attention import PromptAttention
from jaxsep.models.decoder import DecoderConfig
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.prefill import Pack
from jaxsep.sampling.programs import Admission

NO_SEED = np.zeros(2, np.uint32)  # for a prompt that draws no samples
_LOOKAHEAD = 32  # prompts that do not fit, passed over while filling a pack


class Prompt(NamedTuple):
    tokens: Int[np.ndarray, " T"]
    seed: UInt32[np.ndarray, " 2"]  # all of its samples' randomness
    given: int = 0  # how many of the last tokens are an answer that is already written

    def final_length(self, new_tokens: int) -> int:
        return len(self.tokens) + max(new_tokens - self.given, 0)


def seed_of(*parts: object) -> UInt32[np.ndarray, " 2"]:
    return np.frombuffer(digest(*parts)[:8], "<u4")


def check_fits(prompt: Prompt, new_tokens: int, config: DecoderConfig, what: str) -> None:
    if prompt.final_length(new_tokens) > config.context:
        raise InputError(
            f"{what} makes a prompt of {len(prompt.tokens)} tokens. With its answer, that is more "
            f"than the model's context of {config.context}."
        )
    if prompt.tokens.max() >= config.vocabulary:
        raise InputError(f"The tokenizer gave token {prompt.tokens.max()}, which the model lacks.")


def shared_length(first: Int[np.ndarray, " A"], second: Int[np.ndarray, " B"]) -> int:
    """How many tokens both start with."""
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())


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

    def prefix(self, start: int) -> Pack:
        """A row of the shared tokens, shaped like any other pack so that one program reads both."""
        pack: Any = self._empty().pack
        first = self.prompts[self.pending[0]]
        tokens = first.tokens[start : self.shared][: self.capacity.pack_tokens]
        pack.tokens[0, : len(tokens)] = tokens
        pack.final_lengths[:] = first.final_length(self.new_tokens)
        pack.attention.positions[0] = start + np.arange(self.capacity.pack_tokens)
        pack.attention.segments[0, : len(tokens)] = 0
        pack.attention.prefix_length[...] = start
        return pack

    def take(self, free_slots: Sequence[int]) -> Admission:
        """The next prompts, each in the first row with room. A prompt's ticket is its index."""
        admission = self._empty()
        pack, row_length = admission.pack, self.capacity.pack_tokens
        used = np.zeros(self.capacity.pack_rows, int)
        place, room = 0, min(len(free_slots), self.capacity.pack_prompts)
        passed_over: list[int] = []
        while self.pending and place < room and len(passed_over) < _LOOKAHEAD:
            index = self.pending.popleft()
            tokens, seed, _ = prompt = self.prompts[index]
            length = len(tokens) - self.shared
            if not (fits := used + length <= row_length).any():
                passed_over.append(index)
                continue
            row = fits.argmax()
            columns = used[row] + np.arange(length)
            used[row] += length
            pack.tokens[row, columns] = tokens[self.shared :]
            pack.final_lengths[row, columns] = prompt.final_length(self.new_tokens)
            pack.attention.positions[row, columns] = np.arange(self.shared, len(tokens))
            pack.attention.segments[row, columns] = place
            pack.cells[place, :length] = row * row_length + columns
            pack.lengths[place] = length
            admission.seeds[place], admission.tickets[place] = seed, index
            admission.slots[place] = free_slots[place]
            place += 1
        self.pending.extendleft(reversed(passed_over))
        return admission

    def _empty(self) -> Admission:
        def filled(shape: int | tuple[int, ...], value: int = 0, dtype: type = np.int32) -> Any:
            return np.full(shape, value, dtype)  # host arrays for now, device arrays once sent

        capacity = self.capacity
        rows, places = (capacity.pack_rows, capacity.pack_tokens), capacity.pack_prompts
        pack = Pack(
            tokens=filled(rows),
            final_lengths=filled(rows),
            attention=PromptAttention(filled(rows), filled(rows, -1), filled((), self.shared)),
            cells=filled((places, capacity.prompt_tokens)),
            lengths=filled(places, 1),
        )
        seeds = filled((places, 2), dtype=np.uint32)
        return Admission(pack, seeds, tickets=filled(places), slots=filled(places, capacity.slots))
