"""Dialogues turn by turn with their conflicts, and how the dialogue studies are shown."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from jaxsep.errors import InputError
from jaxsep.report import charts
from jaxsep.report.html import clusters, render
from jaxsep.report.sections import Section, write_figures
from jaxsep.report.table import Records, pivot, select
from jaxsep.storage import Storage

_SHOWN = 200


def check_target(path: str) -> None:
    """Before the work, so that none is lost and no other kind of file is overwritten."""
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"Expected the report's name to end in .html; got {path}.")
    Storage(os.path.dirname(path)).check_writable()


def write_dialogues(
    path: str, records: Records, sections: Sequence[Section] = (), shown: int = _SHOWN
) -> str:
    storage, flagged = Storage(os.path.dirname(path)), sum(x["flagged"] for x in records)
    dialogues: list[tuple[str, Records]] = [
        (name, [x | {"clusters": clusters(x["samples"], x["cluster_ids"])} for x in turns])
        for name, turns in itertools.groupby(records, lambda record: record["dialogue"])
    ]
    dialogues.sort(key=lambda dialogue: -max(turn["risk"] for turn in dialogue[1]))
    page = render(
        "dialogues.html",
        write_figures(storage, sections),
        summary=f"Dialogues: {len(dialogues):,}. Turns: {len(records):,}. Flagged: {flagged:,}.",
        sections=sections,
        dialogues=dialogues[:shown],
        left_out=max(len(dialogues) - shown, 0),
    )
    storage.write(os.path.basename(path), page)
    return str(storage.path / os.path.basename(path))


def study_sections(tables: Mapping[str, Records]) -> Iterator[Section]:
    nats = {"y_label": "Entropy, nats"}
    yield Section(
        "planted",
        "Finding planted changes of answer",
        "AUROC for changed answers, against kept answers, reworded answers and unrelated turns. "
        "One turn of each dialogue has samples and is tested; drift is tested on all.",
        partial(charts.intervals, select(tables["planted"], changes="all"), "changes", "score"),
        pivot(tables["planted"], ["changes"], "score"),
    )
    yield Section(
        "flags",
        "What is flagged",
        "The share of turns. Real turns are from dialogues between people.",
        table=pivot(tables["flags"], ["turns"], "memory"),
    )
    by_turn = [x | {"panel": "by turn"} for x in tables["by_turn"]]
    yield Section(
        "by_turn",
        "Entropy as a dialogue goes on",
        "Means over the generated dialogues. Only memory parts MC-SE from likelihood entropy.",
        partial(charts.lines, by_turn, ("panel",), "score", "turn", **nats),
    )
    yield Section(
        "regimes",
        "Memory, repeats and contradictions",
        "Means over generated turns of each sort, and differences between sorts.",
        partial(_regimes, tables["regimes"]),
        pivot(tables["regimes"], ["turns"], "score"),
    )
    yield Section(
        "correlation",
        "Do the scores follow wrong and inconsistent answers?",
        "Pearson's correlation. An answer is inconsistent when its token F1 with the earlier "
        "answer to the same question is below 0.5.",
        table=pivot(tables["correlation"], ["score"], "outcome"),
    )
    penalties = [x | {"panel": "turns with a conflicting sample"} for x in tables["penalty"]]
    yield Section(
        "penalty",
        "Sensitivity to the penalty",
        "Mean MC-SE. A penalty of 1 ignores memory.",
        partial(charts.lines, penalties, ("panel",), "memory", "penalty", **nats)
        if penalties
        else None,
    )


def _regimes(records: Records) -> "charts.Figure":
    means = [record for record in records if "minus" not in record["turns"]]
    return charts.intervals(means, "score", "turns", "Entropy, nats")
