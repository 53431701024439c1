"""Laying a step's tokens out in rows, and their attention in tiles.

Rows are in the depth-first order of the prefix tree, so the rows that see a span are neighbours.
"""

import array
import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsep.models.attention import TileShape, Tiling
from jaxsep.sampling.prefix_tree import Span
from jaxsep.sampling.scheduler import Chunk


@dataclasses.dataclass(slots=True)
class Sight:
    """The rows from `low` to `high` attend to a span. The first `new` are its own last tokens."""

    span: Span
    new: int
    low: int
    high: int = 0


@dataclasses.dataclass(slots=True)
class _Block:
    """Keys that are listed together, and the rows that see any of them."""

    low: int
    high: int
    first_key: int
    keys: int


class Rows(NamedTuple):
    tokens: "array.array[int]"
    positions: "array.array[int]"
    entries: "array.array[int]"
    sights: dict[Span, Sight]  # each after its parent


def lay_out(chunks: Sequence[Chunk]) -> Rows:
    new = {chunk.span: chunk.length for chunk in chunks}
    children: dict[Span | None, list[Span]] = collections.defaultdict(list)
    placed = set()
    for span in new:
        while span.parent and span not in placed:
            placed.add(span)
            children[span.parent if span.parent.parent else None].append(span)
            span = span.parent
    rows = Rows(array.array("i"), array.array("i"), array.array("i"), {})
    stack = children[None][::-1]
    while stack:
        if sight := rows.sights.get(span := stack[-1]):  # all that follow it have their rows
            sight.high = len(rows.tokens)
            stack.pop()
            continue
        count, fed = new.get(span, 0), len(span.entries)
        rows.sights[span] = Sight(span, count, len(rows.tokens))
        rows.tokens.extend(span.tokens[fed - count : fed])
        rows.entries.extend(span.entries[fed - count :])
        rows.positions.extend(range(span.start + fed - count, span.start + fed))
        stack += children[span][::-1]
    return rows


def tile(rows: Rows, shapes: Sequence[TileShape], window: int | None) -> Tiling:
    """Covers each pair of a row and a key that it sees with one tile. `shapes` grow in height."""
    by_shape: list[list[Sight]] = [[] for _ in shapes]
    for sight in rows.sights.values():
        by_shape[_suited(sight, shapes)].append(sight)
    entries, spans, tiles, bounds = array.array("i"), [], [], [0]
    for shape, sights in zip(shapes, by_shape, strict=True):
        blocks: list[_Block] = []
        for sight in sights:
            span, low, high = sight.span, sight.low, sight.high
            skipped = (
                max(min(rows.positions[low:high]) - window + 1 - span.start, 0) if window else 0
            )
            if (count := len(span.entries) - skipped) > 0:
                spans.append((count, count - sight.new, span.start + skipped, low, high))
                _add_blocks(blocks, shape, sight, len(entries), count)
                entries += span.entries[skipped:]
        tiles += [
            (row, x.first_key, x.keys) for x in blocks for row in range(x.low, x.high, shape.rows)
        ]
        bounds.append(len(tiles))
    tables = (np.array(x, np.int32).reshape(-1, n).T for x, n in ((spans, 5), (tiles, 3)))
    fields: Any = np.array(entries), *tables, np.array(bounds), tuple(shapes)  # on the host for now
    return Tiling(*fields)


def _suited(sight: Sight, shapes: Sequence[TileShape]) -> int:
    """A lone row gets tiles of its own only if it fills them. Short spans share taller ones."""
    height = sight.high - sight.low
    if height == 1 and 2 * len(sight.span.entries) > shapes[0].keys:
        return 0
    return len(shapes) - 1 if 2 * height > shapes[-1].rows else min(1, len(shapes) - 1)


def _add_blocks(
    blocks: list[_Block], shape: TileShape, sight: Sight, first_key: int, count: int
) -> None:
    """Cuts a span's keys into blocks. It first fills the last one, if that takes no more tiles."""
    done = 0
    if blocks:
        last = blocks[-1]
        reach = last.high + (last.low - last.high) % shape.rows  # the end of its last tile
        if last.low <= sight.low and sight.high <= reach:
            done = min(count, shape.keys - last.keys)
            last.high, last.keys = max(last.high, sight.high), last.keys + done
    for start in range(done, count, shape.keys):
        low = sight.low + max(start - (count - sight.new), 0)  # no row sees a later one's key
        blocks.append(_Block(low, sight.high, first_key + start, min(count - start, shape.keys)))
