"""The batch engine: any number of prompts through a fixed set of slots, refilled as they finish."""

import collections
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxsep.models import lanes
from jaxsep.models.decoder import Decoder, DecoderConfig
from jaxsep.sampling.capacity import SHORTEST_PACK, Capacity, Workload
from jaxsep.sampling.packing import Packer, Prompt, shared_length
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.programs import Programs, Status
from jaxsep.sampling.state import Decoding, Samples
from jaxsep.sampling.stopping import StopTable

# Slots are as long as their longest prompt, so prompts of very different lengths run apart.
_LENGTH_CLASSES = (128, 512, 2048, 8192, 32768)
_COLLECTED = 16  # finished questions a transfer: their states are large


def generate(
    model: Decoder,
    prompts: Sequence[Prompt],
    stop: StopTable,
    decoding: Decoding,
    memory: float = math.inf,
    prefix: Prefix | None = None,
) -> Iterator[tuple[int, Samples]]:
    """Yields each prompt's index and answers, in the order that they finish.

    It runs on the mesh that the model is on, in at most `memory` more bytes of each device.
    """
    prefix = prefix or Prefix()
    for packer in packers(model, prompts, decoding, memory, prefix):
        yield from Scheduler(model, stop, decoding, packer, prefix).run()


def packers(
    model: Decoder, prompts: Sequence[Prompt], decoding: Decoding, memory: float, prefix: Prefix
) -> Iterator[Packer]:
    mesh = lanes.mesh_of(model.embedding[...])
    shape = mesh.shape["data"], mesh.size // mesh.shape["data"]
    itemsize = model.dtype.itemsize
    for members, work in workloads(model.config, prompts, decoding, itemsize, shape, prefix):
        room = min(prefix.room(work.prefix), model.config.context)
        capacity = Capacity.plan(work._replace(prefix=room), memory)
        yield Packer(prompts, members, work.prefix, decoding.max_new_tokens, capacity)


def workloads(
    config: DecoderConfig,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    itemsize: int,
    mesh_shape: tuple[int, int],
    prefix: Prefix | None = None,
) -> Iterator[tuple[list[int], Workload]]:
    """The indices of the prompts that run together, and what that asks of a lane."""
    shared, (data, model_devices) = _shared_length(prompts), mesh_shape
    if prefix and len(prompts) == 1:  # its last token takes a pack, so what is new may come along
        tokens = prompts[0].tokens
        shared = min(shared, max(prefix.known(tokens), len(tokens) - SHORTEST_PACK))
    classes = collections.defaultdict(list)
    for index, prompt in enumerate(prompts):
        is_long = prompt.final_length(decoding.max_new_tokens) > config.rope.long_after
        own = len(prompt.tokens) - shared
        classes[is_long, np.searchsorted(_LENGTH_CLASSES, own)].append(index)
    for members in classes.values():
        longest = max(len(prompts[index].tokens) for index in members) - shared
        each = math.ceil(len(members) / data)
        yield (
            members,
            Workload(
                config,
                decoding,
                each,
                shared,
                longest,
                itemsize,
                model_devices,
                jax.default_backend(),
            ),
        )


def _shared_length(prompts: Sequence[Prompt]) -> int:
    """How many tokens all prompts start with. Each keeps at least its last token for itself."""
    own = (prompt.tokens[: len(prompt.tokens) - prompt.given - 1] for prompt in prompts)
    return min((shared_length(tokens, prompts[0].tokens) for tokens in own), default=0)


class Scheduler:
    """Decides from device results alone, never from a clock, so hosts sharing a model agree."""

    def __init__(
        self, model: Decoder, stop: StopTable, decoding: Decoding, packer: Packer, prefix: Prefix
    ):
        self.mesh = lanes.mesh_of(model.embedding[...])
        self.stop = lanes.to_all(self.mesh, stop)
        self.model, self.both = lanes.Flat.of(model), lanes.Flat.of((model, self.stop))
        self.packer, self.capacity = packer, packer.capacity
        self.programs = Programs(self.mesh, decoding, self.capacity)
        count = self.mesh.shape["data"]
        self.occupants = np.full((count, self.capacity.slots), -1)  # a prompt's index, or -1

        cache = prefix.cover(model, self.programs, packer)
        blank = lanes.to_lanes(self.mesh, [packer.take([])] * count)
        self.state = self.programs.start(self.both, blank, cache)

    def run(self) -> Iterator[tuple[int, Samples]]:
        waiting = np.zeros(len(self.occupants), int)
        finished: list[tuple[np.ndarray, Samples]] = []
        while self.packer.pending or (self.occupants >= 0).any():
            status = self._admit() if self._should_admit(waiting) else self._advance(waiting.max())
            yield from self._fetch(finished)  # the caller works on these while the device runs
            busy, waiting = lanes.from_lanes(self.mesh, status)
            finished = list(self._collect((self.occupants >= 0) & ~busy))
        yield from self._fetch(finished)

    def _should_admit(self, waiting: np.ndarray) -> bool:
        """When steps are about to run short of work, and the packs would be reasonably full."""
        worth_a_pack = min(len(self.packer.pending), self.capacity.pack_prompts * 2 / 3)
        has_room = (self.occupants < 0).sum(-1).mean() >= worth_a_pack > 0
        return has_room and waiting.mean() < self.capacity.width * self.capacity.steps

    def _admit(self) -> Status:
        fair_share = math.ceil(len(self.packer.pending) / len(self.occupants))
        admissions = []
        for occupants in self.occupants:
            admission = self.packer.take(np.flatnonzero(occupants < 0)[:fair_share].tolist())
            used = admission.slots < self.capacity.slots
            occupants[admission.slots[used]] = admission.tickets[used]
            admissions.append(admission)
        admission = lanes.to_lanes(self.mesh, admissions)
        reading = self.programs.read(self.model, admission.pack, self.state.prefix)
        self.state, status = self.programs.admit(self.stop, self.state, admission, reading)
        return status

    def _advance(self, waiting: int) -> Status:
        width = next((w for w in self.programs.advance if w >= waiting), self.capacity.width)
        self.state, status = self.programs.advance[width](self.both, self.state)
        return status

    def _collect(self, finished: np.ndarray) -> Iterator[tuple[np.ndarray, Samples]]:
        """Frees the finished slots. Gives batches on the device, with their prompts' indices."""
        indices = np.where(finished, self.occupants, -1)
        self.occupants[finished] = -1
        order = np.argsort(~finished, kind="stable").astype(np.int32)
        size = min(_COLLECTED, self.capacity.slots)
        for start in range(0, finished.sum(-1).max(), size):
            slots = order[:, start : start + size]
            sent = lanes.to_lanes(self.mesh, [np.resize(own, size) for own in slots])
            batch = self.programs.collect(None, self.state.questions, sent)
            yield np.take_along_axis(indices, slots, -1), batch

    def _fetch(self, finished: list[tuple[np.ndarray, Samples]]) -> Iterator[tuple[int, Samples]]:
        for indices, batch in finished:
            leaves, structure = jax.tree.flatten(lanes.from_lanes(self.mesh, batch))
            for lane, place in np.argwhere(indices >= 0):
                own = jax.tree.unflatten(structure, [leaf[lane, place].copy() for leaf in leaves])
                yield int(indices[lane, place]), own
