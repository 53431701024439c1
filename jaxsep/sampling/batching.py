"""From the scheduled tokens to a step's arrays, and from its results back to the answers."""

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
    branch: Branch
    row: int
    kept: int | None  # its place among the rows whose states are kept
    drawing: list[Answer]


class LaneStep:
    """One lane's part of a step."""

    def __init__(self, chunks: Sequence[Chunk]):
        self.rows = tiling.lay_out(chunks)
        self.final_lengths = np.zeros(len(self.rows.tokens), np.int32)
        self.outputs: list[_Output] = []
        self.kept: list[int] = []
        self.draws: list[tuple[int, ...]] = []
        for span, length, branch in chunks:
            low, request = self.rows.sights[span].low, branch.generation.request
            self.final_lengths[low : low + length] = request.longest
            for offset in range(0 if span.is_shared else length):
                self._add_output(branch, low + offset, branch.fed + offset)

    def _add_output(self, branch: Branch, row: int, number: int) -> None:
        """`number` counts the row's token from the prompt's last, which is 0."""
        request, written = branch.generation.request, branch.generation.request.written
        keeps = branch.answers[0].wants_states(number) if number else request.keep_states
        if written is None:
            drawing, token = [answer for answer in branch.answers if answer.is_growing], -1
        else:
            drawing, token = (branch.answers, written[number]) if number < len(written) else ([], 0)
        # Even a prompt with no answer draws once, for the entropy of what would come next.
        samples = [answer.sample for answer in drawing] or [-1]
        self.draws += [(len(self.outputs), x, number, token, *request.key) for x in samples]
        self.outputs.append(_Output(branch, row, len(self.kept) if keeps else None, drawing))
        self.kept += [row] * keeps

    def absorb(self, results: Any) -> list[Generation]:
        """Hands a lane's `Results`, on the host, to its answers. Returns their generations."""
        drawn, at = list(zip(*(x.tolist() for x in results[:3]), strict=True)), 0
        advanced: dict[Generation, None] = {}
        for index, (branch, _, kept, drawing) in enumerate(self.outputs):
            own, at = drawn[at : at + max(len(drawing), 1)], at + max(len(drawing), 1)
            if (generation := branch.generation).is_cancelled:
                continue
            states = None if kept is None else results.states[kept].copy()
            readout = None if results.readouts is None else results.readouts[index].copy()
            if not branch.fed:
                generation.prompt_states, generation.first_entropy = states, own[0][2]
            branch.fed += 1
            for answer in branch.answers:
                answer.observe(states, readout)
            for answer, found in zip(drawing, own, strict=False):
                answer.append(*found)
            advanced[generation] = None
        for generation in advanced:
            generation.is_done = all(answer.is_done for answer in generation.answers)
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
    tiled = [tiling.tile(step.rows, shapes, window) for step in steps]
    rows, outputs, kept = (
        rows_of(steps),
        *(
            most and bucket(most)
            for most in (max(len(x.outputs) for x in steps), max(len(x.kept) for x in steps))
        ),
    )
    draws = _coarsely(max(len(step.draws) for step in steps), 2 * outputs)
    keys = min(_coarsely(max(len(x.entries) for x in tiled), 16384), entries)
    table = _coarsely(max(y.shape[1] for x in tiled for y in (x.spans, x.tiles)), 4 * rows + 256)

    def batch_of(step: LaneStep, own: Tiling) -> Batch:
        params = [output.branch.generation.request.params for output in step.outputs]
        drawing = _padded(np.array(step.draws, np.int64).reshape(-1, 6).T, draws, dtype=np.int64)
        tiles = Tiling(
            _padded(own.entries, keys),
            _padded(own.spans, table),
            _padded(own.tiles, table),
            _padded(own.bounds, len(shapes) + 1),
            shapes,
        )
        filters = Filters(
            _padded([x.temperature * bool(x.num_samples) for x in params], outputs, 0, np.float32),
            _padded([min(x.top_k, 2**30) for x in params], outputs),
            _padded([x.top_p for x in params], outputs, 1, np.float32),
        )
        inputs = Inputs(
            _padded(step.rows.tokens, rows),
            _padded(step.rows.positions, rows),
            _padded(step.final_lengths, rows),
            _padded(step.rows.entries, rows, entries),
            tiles,
        )
        return Batch(
            inputs,
            _padded([output.row for output in step.outputs], outputs),
            _padded(step.kept, kept),
            filters,
            Draws(*drawing[:4].astype(np.int32), keys=drawing[4:].T.astype(np.uint32)),  # type: ignore[misc]
        )

    return list(map(batch_of, steps, tiled))


def _coarsely(count: int, least: int) -> int:
    """Rounds up to a power of 4, for tables whose padding costs little."""
    size = round_up(max(count, least), 256)
    return size if size.bit_length() % 2 else 2 * size


def _padded(values: Any, size: int, fill: float = 0, dtype: type = np.int32) -> Any:
    values = np.asarray(values, dtype)
    padded = np.full((*values.shape[:-1], size), fill, dtype)
    padded[..., : values.shape[-1]] = values
    return padded
