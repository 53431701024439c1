"""What the launchers on labelled data share: the halves of a file, and figures with intervals."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from jaxsep.cli.flags import define_dtype, define_nli, define_required
from jaxsep.data.questions import digest
from jaxsep.kernels.metrics import auroc
from jaxsep.training.bootstrap import Bootstrap, Draws, estimate

Rows = list[dict[str, Any]]


def define_labelled(values: flags.FlagValues, about: str, uses_nli: bool = True) -> None:
    define_required(values, "data", about)
    about = "Every choice was made on the tuning half, and the test half is reported."
    flags.DEFINE_enum("half", "test", ["tuning", "test"], about, values)
    if uses_nli:
        define_nli(values)
        define_dtype(values)


def read_lines(path: str | Path) -> Rows:
    return [json.loads(line) for line in Path(path).read_bytes().splitlines() if line.strip()]


def read_half(values: flags.FlagValues, group: str) -> Rows:
    """Returns the rows of one half. Rows that share the field `group` are in the same half."""
    is_test = values.half == "test"
    return [row for row in read_lines(values.data) if digest(row[group])[0] % 2 == is_test]


def resampling(groups: Sequence[Any]) -> Bootstrap:
    return Bootstrap(np.unique(list(map(str, groups)), return_inverse=True)[1])


def auroc_draws(bootstrap: Bootstrap, labels: Any, scores: Any, counted: Any = True) -> Draws:
    return bootstrap.metric(auroc, np.array(labels), np.array(scores, np.float32), counted)


def print_table(title: str, rows: Mapping[str, Mapping[str, Draws]]) -> None:
    """Prints a Markdown table of figures, each with its 95% interval."""
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        print(
            f"| {name} | {' | '.join(_shown(row.get(column)) for column in columns)} |", flush=True
        )


def _shown(draws: Draws | None) -> str:
    found: dict[str, Any] = {} if draws is None else estimate(draws)
    return (
        ""
        if found.get("value") is None
        else "{value:.3f} ({low:.3f} to {high:.3f})".format(**found)
    )
