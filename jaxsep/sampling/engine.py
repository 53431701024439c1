"""The batch engine: any number of prompts through a fixed set of slots, refilled as they finish."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt32

from jaxsep.models.attention import PromptAttention
from jaxsep.models.decoder import Decoder
from jaxsep.sampling import programs
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.prefill import Pack
from jaxsep.sampling.state import Decoding, Samples
from jaxsep.sampling.stopping import StopTable

# Slots are as long as their longest prompt, so prompts of very different lengths run apart.
_LENGTH_CLASSES = (128, 512, 2048, 8192, 32768)
_LOOKAHEAD = 32  # prompts that do not fit, passed over while filling a pack


class Prompt(NamedTuple):
    tokens: Int[np.ndarray, " T"]
    seed: UInt32[np.ndarray, " 2"]  # all of its samples' randomness


def generate(
    model: Decoder,
    prompts: Sequence[Prompt],
    stop: StopTable,
    decoding: Decoding,
    capacity: Capacity | None = None,
) -> Iterator[tuple[int, Samples]]:
    """Yields each prompt's index and answers, in the order that they finish."""
    shared = _shared_length(prompts)
    classes = collections.defaultdict(list)
    for index, prompt in enumerate(prompts):
        length = len(prompt.tokens)
        is_long = length + decoding.max_new_tokens > model.config.rope.long_after
        classes[is_long, np.searchsorted(_LENGTH_CLASSES, length - shared)].append(index)
    for members in classes.values():
        longest = max(len(prompts[index].tokens) for index in members) - shared
        sizes = capacity or Capacity.plan(decoding, len(members), shared, longest)
        yield from _Scheduler(model, prompts, members, shared, stop, decoding, sizes).run()


def _shared_length(prompts: Sequence[Prompt]) -> int:
    """How many tokens all prompts start with. Each keeps at least its last token for itself."""
    shared = min((len(prompt.tokens) - 1 for prompt in prompts), default=0)
    for prompt in prompts:
        differs = prompt.tokens[:shared] != prompts[0].tokens[:shared]
        shared = int(differs.argmax()) if differs.any() else shared
    return shared


class _Scheduler:
    def __init__(
        self,
        model: Decoder,
        prompts: Sequence[Prompt],
        members: list[int],
        shared: int,
        stop: StopTable,
        decoding: Decoding,
        capacity: Capacity,
    ):
        self.model, self.prompts, self.shared = model, prompts, shared
        self.stop, self.decoding, self.capacity = stop, decoding, capacity
        self.pending = collections.deque(members)
        self.occupants: dict[int, int] = {}  # slot -> index of its prompt

        first = prompts[members[0]].tokens
        prefix = _empty_admission(capacity, prefix_length=0)
        prefix.pack.tokens[0, :shared] = first[:shared]
        prefix.pack.final_lengths[:] = len(first) + decoding.max_new_tokens
        prefix.pack.attention.positions[0] = np.arange(capacity.pack_tokens)
        reading = programs.read(model, prefix.pack, programs.no_prefix(model, capacity), decoding)
        self.state = programs.start(
            model, prefix, np.int32(shared), reading, stop, decoding, capacity
        )

    def run(self) -> Iterator[tuple[int, Samples]]:
        capacity, waiting = self.capacity, 0
        while self.pending or self.occupants:
            free = [slot for slot in range(capacity.slots) if slot not in self.occupants]
            worth_a_pack = min(len(self.pending), -(-capacity.pack_prompts * 2 // 3))
            if (
                self.pending
                and len(free) >= worth_a_pack
                and waiting < capacity.width * capacity.steps
            ):
                admission = self._next_admission(free)
                reading = programs.read(
                    self.model, admission.pack, self.state.prefix, self.decoding
                )
                self.state, status = programs.admit(
                    self.state, admission, reading, self.stop, self.decoding
                )
            else:
                width = capacity.width_for(waiting)
                self.state, status = programs.advance(
                    self.model, self.state, self.stop, self.decoding, width, capacity.steps
                )
            busy, waiting = jax.device_get(status)
            yield from self._collect([slot for slot in self.occupants if not busy[slot]])

    def _next_admission(self, free: list[int]) -> programs.Admission:
        """Packs pending prompts end to end, each into the first row with room for it."""
        admission = _empty_admission(self.capacity, self.shared)
        pack, row_length = admission.pack, self.capacity.pack_tokens
        used = np.zeros(self.capacity.pack_rows, int)
        place, passed_over = 0, []
        room = min(len(free), self.capacity.pack_prompts)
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
            pack.final_lengths[row, columns] = len(tokens) + self.decoding.max_new_tokens
            pack.attention.positions[row, columns] = np.arange(self.shared, len(tokens))
            pack.attention.segments[row, columns] = place
            pack.cells[place, :length] = row * row_length + columns
            pack.lengths[place] = length
            admission.seeds[place], admission.tickets[place] = seed, index
            admission.slots[place] = free[place]
            self.occupants[free[place]] = index
            place += 1
        self.pending.extendleft(reversed(passed_over))
        return admission

    def _collect(self, finished: list[int]) -> Iterator[tuple[int, Samples]]:
        size = self.capacity.pack_prompts
        for start in range(0, len(finished), size):
            slots = finished[start : start + size]
            padded = np.resize(np.int32(slots), size)
            batch = jax.device_get(programs.collect(self.state.questions, padded))
            for place, slot in enumerate(slots):
                yield (
                    self.occupants.pop(slot),
                    jax.tree.map(lambda x, at=place: x[at].copy(), batch),
                )


def _empty_admission(capacity: Capacity, prefix_length: int) -> programs.Admission:
    rows, places = (capacity.pack_rows, capacity.pack_tokens), capacity.pack_prompts
    pack = Pack(
        tokens=np.zeros(rows, np.int32),
        final_lengths=np.zeros(rows, np.int32),
        attention=PromptAttention(
            np.zeros(rows, np.int32), np.full(rows, -1, np.int32), np.int32(prefix_length)
        ),
        cells=np.zeros((places, capacity.prompt_tokens), np.int32),
        lengths=np.ones(places, np.int32),
    )
    return programs.Admission(
        pack,
        seeds=np.zeros((places, 2), np.uint32),
        tickets=np.zeros(places, np.int32),
        slots=np.full(places, capacity.slots, np.int32),
    )
