"""The run folder: a manifest, and shards that are written once and never changed.

A shard is its activations, then its rows. The rows' file commits it: activations without one are
left from an interrupted write, and are never read.
"""

import dataclasses
import functools
import json
import numbers
import os
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorstore as ts
from jaxtyping import Float

from jaxsep import notebook
from jaxsep.data.completions import as_plain_data
from jaxsep.data.prompts import PromptTemplate
from jaxsep.data.questions import digest
from jaxsep.errors import InputError
from jaxsep.runs.manifest import FORMAT_VERSION, check_fields, upgrade
from jaxsep.runs.notes import Notes
from jaxsep.runs.records import as_record, token_fields
from jaxsep.runs.row import Row
from jaxsep.storage import Storage, check_version

POSITIONS = ("tbg", "slt")
MANIFEST, RESULTS, JUDGE = "manifest.json", "results.json", "judge.json"
_ROWS_SHOWN, _LONGEST_SHOWN = 10, 200  # in a notebook


class Run(Sequence[dict[str, Any]]):
    """A run folder. It is also a sequence of records, one a question, for `pandas.DataFrame`."""

    def __init__(self, storage: Storage, manifest: dict[str, Any]):
        self.storage, self.manifest = storage, manifest

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not isinstance(index, numbers.Integral):
            raise InputError(f"For a run's columns, use pandas.DataFrame(run)[{index!r:.60}].")
        row = self.rows[int(index)]
        return as_plain_data(as_record(row, self.by_sentence) | token_fields(row))  # a copy

    def __repr__(self) -> str:
        graded = [row.correct for row in self.rows if row.correct is not None]
        share = f", {sum(graded) / len(graded):.0%} of {len(graded):,} correctly" if graded else ""
        return (
            f"The run in {self.storage.path}: {self.manifest['model']['name']} answered "
            f"{len(self):,} questions of {', '.join(self.tasks)}{share}."
        )

    def _repr_html_(self) -> str:
        lines = [
            [
                x.question[:_LONGEST_SHOWN],
                x.answer[:_LONGEST_SHOWN],
                {True: "yes", False: "no", None: ""}[x.correct],
                "" if x.semantic_entropy is None else f"{x.semantic_entropy:.2f}",
            ]
            for x in self.rows[:_ROWS_SHOWN]
        ]
        return notebook.as_html(repr(self), [["Question", "Answer", "Correct", "Entropy"], *lines])

    @property
    def layers(self) -> list[int]:
        return self.manifest["settings"]["layers"]

    @property
    def taps(self) -> list[str]:
        return self.manifest["settings"]["taps"]

    @property
    def by_sentence(self) -> bool:
        return self.manifest["settings"]["by_sentence"]

    @property
    def has_states(self) -> bool:
        """A model at an endpoint gives none."""
        return "url" not in self.manifest["model"]

    @property
    def tasks(self) -> list[str]:
        return [task["name"] for task in self.manifest["data"]]

    def prompt(self, task: str) -> PromptTemplate:
        template = self.manifest["settings"]["prompt"]
        own = self.manifest["data"][self.tasks.index(task)]
        shown = own.get("demonstrations", template["demonstrations"])
        return PromptTemplate.from_json(template | {"demonstrations": shown})

    @functools.cached_property
    def rows(self) -> list[Row]:
        """By task, then in the order of the task's seeded permutation."""
        if self.judge is None:
            return self._contents[0]
        grades = self.grades_by(self.judge).read()
        return [dataclasses.replace(row, correct=grades.get(row.key)) for row in self._contents[0]]

    @functools.cached_property
    def judge(self) -> dict[str, str] | None:
        """The language model or the function that graded the answers, if one did."""
        if (judge := self.storage.read_json(JUDGE)) is None:
            return None
        with self.storage.damage_reported(JUDGE):  # if it lacks either
            return {**judge, "name": judge["name"], "revision": judge["revision"]}

    def fingerprint(self) -> str:
        """Changes when the run grows or is graded anew, which outdates its results."""
        return digest([(row.key, row.correct) for row in self.rows]).hex()

    def grades_by(self, judge: dict[str, str]) -> Notes:
        return Notes(self.storage, "grades", judge["revision"])

    @property
    def ungraded(self) -> int:
        """How many answers have references, but no verdict."""
        return sum(bool(row.answers) and row.correct is None for row in self.rows)

    @property
    def clustering_failures(self) -> Notes:
        return Notes(self.storage, "unclustered")

    @property
    def unclustered(self) -> int:
        """How many questions have no row, since a verdict on entailment could not be read."""
        failed = self.clustering_failures.read().keys()
        return len(failed - {row.key for row in self.rows}) if failed else 0

    def activations(
        self, position: str, *, layers: Sequence[int] | None = None, tap: str | None = None
    ) -> ts.TensorStore:
        """A lazy float32 array [rows, layers, D], in the order of `rows`. `np.asarray` reads it.

        `position` is "tbg" or "slt". By default every stored layer of the run's first tap.
        """
        if not self.has_states:
            raise InputError(f"{self.storage.path} is from an endpoint, so it has no states.")
        layers = self.layers if layers is None else layers
        columns = [_index(layer, self.layers, "layer") for layer in layers]
        at = _index(position, POSITIONS, "position"), _index(tap or self.taps[0], self.taps, "tap")
        by_shard = ts.concat([array[:, at[0], at[1]] for array in self._arrays], axis=0)
        return ts.cast(by_shard, ts.float32).oindex[self._contents[2], columns]

    def sentence_states(self, layer: int, tap: str | None = None) -> Float[np.ndarray, "S D"]:
        """Returns the pooled float32 states of every row's `sentences`, in the order of `rows`."""
        at = _index(tap or self.taps[0], self.taps, "tap"), _index(layer, self.layers, "layer")
        _, shards, order = self._contents
        if not (names := [name for name, counts in shards.items() if any(counts)]):
            raise InputError(f"{self.storage.path} has no labelled sentences.")
        with self.storage.damage_reported():
            arrays = [self._open(f"sentences/{name}").result()[:, at[0], at[1]] for name in names]
            stored = np.asarray(ts.cast(ts.concat(arrays, axis=0), ts.float32))
        ends = np.cumsum([0, *(count for counts in shards.values() for count in counts)])
        return stored[np.concatenate([np.arange(ends[n], ends[n + 1]) for n in order])]

    def shards(self) -> Iterator[tuple[str, list[Row]]]:
        """The committed shards, one at a time."""
        for file in self.storage.list("rows"):
            name, extension = os.path.splitext(file)
            if extension == ".jsonl":
                lines = (self.storage.read(f"rows/{file}") or b"").splitlines()
                with self.storage.damage_reported(f"rows/{file}"):
                    rows = [Row(**json.loads(line)) for line in lines]
                    self._check(name, rows)
                yield name, rows

    def _check(self, shard: str, rows: list[Row]) -> None:
        if unknown := {row.task for row in rows} - set(self.tasks):
            raise ValueError(f"the run has no task {min(unknown)!r}")
        sentences = sum(len(row.sentences) for row in rows)
        counts = ("activations", "rows", len(rows)), ("sentences", "sentences", sentences)
        for folder, kind, count in counts[: 1 + self.by_sentence]:
            array = self.storage.read_json(f"{folder}/{shard}/zarr.json")
            if array and array["shape"][0] != count:
                raise ValueError(f"it has {count} of its {array['shape'][0]} {kind}")

    def write_shard(
        self,
        rows: Sequence[Row],
        states: Float[np.ndarray, "rows positions taps layers D"] | None,
        sentence_states: Float[np.ndarray, "sentences taps layers D"] | None = None,
    ) -> None:
        name = uuid.uuid4().hex
        if states is not None:
            self._write_array(f"activations/{name}", states)
        if sentence_states is not None and len(sentence_states):
            self._write_array(f"sentences/{name}", sentence_states)
        records = ({name: getattr(row, name) for name in Row.__slots__} for row in rows)
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        self.storage.write(f"rows/{name}.jsonl", "".join(lines))

    def _write_array(self, path: str, states: Float[np.ndarray, "rows ... D"]) -> None:
        # One file a shard, inside which each layer is a chunk that can be read alone.
        chunks = {
            "chunk_shape": [len(states), *[1] * (states.ndim - 2), states.shape[-1]],
            "codecs": ["bytes", "crc32c"],
        }
        codecs = [{"name": "sharding_indexed", "configuration": chunks}]
        array = self._open(
            path,
            create=True,
            dtype=states.dtype,
            shape=states.shape,
            chunk_layout=ts.ChunkLayout(write_chunk_shape=states.shape),
            codec=ts.CodecSpec({"driver": "zarr3", "codecs": codecs}),
        )
        with self.storage.failure_reported("write", path):
            array.result().write(states).result()

    def _open(self, path: str, **options: Any) -> ts.Future:
        # A chunk that has gone missing must be an error, not a block of zeros.
        spec = {
            "driver": "zarr3",
            "fill_missing_data_reads": False,
            "store_data_equal_to_fill_value": True,
        }
        return ts.open(spec, kvstore=self.storage.store / f"{path}/", **options)

    @functools.cached_property
    def _contents(self) -> tuple[list[Row], dict[str, list[int]], list[int]]:
        """The rows in order; by shard, each row's sentences; and each row's index in all shards."""
        shards = dict(self.shards())
        stored = [row for rows in shards.values() for row in rows]
        tasks = self.tasks
        # Where a lock cannot be seen, two writers may have labelled a question. It counts once.
        index_of = {(tasks.index(row.task), row.rank): index for index, row in enumerate(stored)}
        order = [index_of[key] for key in sorted(index_of)]
        counts = {name: [len(row.sentences) for row in rows] for name, rows in shards.items()}
        return [stored[index] for index in order], counts, order

    @functools.cached_property
    def _arrays(self) -> list[ts.TensorStore]:
        if not (sizes := self._contents[1]):
            raise InputError(f"{self.storage.path} has no labelled rows yet.")
        with self.storage.damage_reported():
            openings = [self._open(f"activations/{name}") for name in sizes]
            return [opening.result() for opening in openings]


def open_run(folder: str | os.PathLike[str]) -> Run:
    """Opens a run for reading. Rows that are labelled later need it opened again."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"Expected the path of a run's folder; got {folder!r:.60}.")
    storage = Storage(folder)
    if (manifest := read_manifest(storage)) is None:
        raise InputError(f"{storage.path} is not a run: it has no {MANIFEST}.")
    return Run(storage, manifest)


def read_manifest(storage: Storage) -> dict[str, Any] | None:
    if (manifest := storage.read_json(MANIFEST)) is not None:
        check_version(manifest, FORMAT_VERSION, str(storage.path / MANIFEST))
        with storage.damage_reported(MANIFEST):
            upgrade(manifest["settings"], manifest["format_version"])
            check_fields(manifest)
    return manifest


def _index(wanted: Any, stored: Sequence[Any], what: str) -> int:
    if wanted not in stored:
        raise InputError(f"The run has no {what} {wanted!r}. It has {', '.join(map(str, stored))}.")
    return stored.index(wanted)
