"""From the scheduled tokens to a step's arrays, and from its results back to the answers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsep.models.attention import TileShape, Tiling
from jaxsep.sampling import tiling
from jaxsep.sampling.generation import Answer, Generation
from jaxsep.sampling.logits import Filters
from jaxsep.sampling.scheduler import Branch, Chunk
from jaxsep.sampling.sizing import bucket, round_up
from jaxsep.sampling.step import Batch, Draws, Inputs


class _Output(NamedTuple):
    """A row that gives results."""

    branch: Branch
    kept: int | None  # its place among the rows whose states are kept
    first_draw: int
    drawing: list[Answer]


class LaneStep:
    """One lane's part of a step."""

    def __init__(self, chunks: Sequence[Chunk]):
        self.rows = tiling.lay_out(chunks)
        self.final_lengths = [0] * len(self.rows.tokens)
        self.outputs: list[_Output] = []
        self.output_rows: list[int] = []
        self.kept_rows: list[int] = []
        self.draws: list[tuple[int, int, int, int]] = []  # the first four fields of `Draws`
        self.is_finite = True
        for span, length, branch in chunks:
            low = self.rows.sights[span].low
            self.final_lengths[low : low + length] = [branch.generation.final_length] * length
            if not span.is_shared:
                for offset in range(length):
                    self._add_output(branch, low + offset, branch.results + offset)

    def _add_output(self, branch: Branch, row: int, number: int) -> None:
        """`number` counts the row's token from the prompt's last, which is 0."""
        request, index = branch.generation.request, len(self.outputs)
        keeps = request.keep_states and (not number or branch.answers[0].wants_states(number))
        if (written := request.written) is None:
            drawing, token = [answer for answer in branch.answers if answer.is_growing], -1
        else:
            drawing, token = (branch.answers, written[number]) if number < len(written) else ([], 0)
        kept = len(self.kept_rows) if keeps else None
        self.outputs.append(_Output(branch, kept, len(self.draws), drawing))
        self.output_rows.append(row)
        self.kept_rows += [row] * keeps
        # Even a row with no answer to extend draws once, for the entropy of what would come next.
        self.draws += [(index, x.sample, number, token) for x in drawing] or [(index, -1, 0, 0)]

    def absorb(self, results: Any) -> list[Generation]:
        """Hands a lane's `Results`, on the host, to its answers. Returns their generations."""
        tokens, log_probs, entropies = (x.tolist() for x in results[:3])
        advanced: dict[Generation, None] = {}
        for index, (branch, kept, first, drawing) in enumerate(self.outputs):
            self.is_finite &= (is_finite := math.isfinite(entropies[first]))
            generation = branch.generation
            states = None if kept is None else results.states[kept].copy()
            readout = None if results.readouts is None else results.readouts[index].copy()
            if not branch.results:
                generation.prompt_states, generation.first_entropy = states, entropies[first]
            branch.results += 1
            for answer in branch.answers:
                answer.observe(states, readout)
            for at, answer in enumerate(drawing, first):
                answer.append(tokens[at], log_probs[at], entropies[at])
            generation.is_finite &= is_finite
            advanced[generation] = None
        for generation in advanced:
            if not generation.is_finite or all(answer.is_done for answer in generation.answers):
                generation.is_done = True
        return list(advanced)


def rows_of(steps: Sequence[LaneStep]) -> int:
    return bucket(max(len(step.rows.tokens) for step in steps))


def batches_of(
    steps: Sequence[LaneStep], shapes: tuple[TileShape, ...], window: int | None, entries: int
) -> list[Batch]:
    """Returns each lane's batch, on the host. All have the same sizes, from a small set.

    Args:
        entries: The size of the cache.
    """
    tiled, rows = [tiling.tile(step.rows, shapes, window) for step in steps], rows_of(steps)
    outputs = bucket(max(len(step.outputs) for step in steps))
    kept = bucket(max(len(step.kept_rows) for step in steps))
    draws = _coarsely(max(len(step.draws) for step in steps), 2 * outputs)
    keys = min(_coarsely(max(len(x.entries) for x in tiled), 16384), entries)
    table = _coarsely(max(y.shape[1] for x in tiled for y in (x.spans, x.tiles)), 4 * rows + 256)

    def batch_of(step: LaneStep, own: Tiling) -> Batch:
        inputs = Inputs(
            _padded(step.rows.tokens, rows),
            _padded(step.rows.positions, rows),
            _padded(step.final_lengths, rows),
            _padded(step.rows.entries, rows, entries),
            Tiling(
                _padded(own.entries, keys),
                _padded(own.spans, table),
                _padded(own.tiles, table),
                _padded(own.bounds, len(shapes) + 1),
                shapes,
            ),
        )
        picked = _padded(step.output_rows, outputs), _padded(step.kept_rows, kept)
        return Batch(inputs, *picked, *_sampling_of(step, outputs, draws))

    return list(map(batch_of, steps, tiled))


def _sampling_of(step: LaneStep, outputs: int, draws: int) -> tuple[Filters, Draws]:
    """Looks each request up once, however many rows it has."""
    places: dict[Generation, int] = {}
    own = [places.setdefault(x.branch.generation, len(places)) for x in step.outputs]
    own = _padded(own, outputs, len(places))  # the padding is greedy
    params = [generation.request.params for generation in places]
    filters: Any = (
        np.array([*(x.temperature * bool(x.num_samples) for x in params), 0], np.float32)[own],
        np.array([*(min(x.top_k, 2**30) for x in params), 1], np.int32)[own],
        np.array([*(x.top_p for x in params), 1], np.float32)[own],
    )
    fields = _padded(np.array(step.draws, np.int32).reshape(-1, 4).T, draws)
    keys = np.array([*(generation.request.key for generation in places), (0, 0)], np.uint32)
    return Filters(*filters), Draws._make([*fields, keys[own][fields[0]]])


def _coarsely(count: int, least: int) -> int:
    """Rounds up to a power of 4, for tables whose padding costs little."""
    size = round_up(max(count, least), 256) if least else 0
    return size if size.bit_length() % 2 else 2 * size


def _padded(values: Any, size: int, fill: int = 0) -> Any:
    values = np.asarray(values, np.int32)
    padded = np.full((*values.shape[:-1], size), fill, np.int32)
    padded[..., : values.shape[-1]] = values
    return padded
