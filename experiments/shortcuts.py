"""What two shortcuts in labelling save, and what they cost, replayed on an exact run's samples.

    python -m experiments.shortcuts --run RUN

One is `--fast`. The other stops sampling once no further samples could move a question across the
threshold; it is given the run's own threshold, which is the best that it could know.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from absl import app, flags

import jaxsep
from jaxsep.data.questions import one_line
from jaxsep.runs.row import Row
from jaxsep.semantics.clustering import cluster, entropy_of_clusters
from jaxsep.semantics.entailment import Judge, Pair, Verdict
from jaxsep.semantics.equivalence import RULES, Rule
from jaxsep.training.detecting import Signals
from jaxsep.training.probing import Prober

_RUN = flags.DEFINE_string("run", None, "A run with references, not `--fast`.", required=True)


@dataclasses.dataclass
class _Counted:
    judge: Judge
    pairs: int = 0

    @property
    def wants_more(self) -> bool:
        return self.judge.wants_more

    @property
    def max_tokens(self) -> float:
        return self.judge.max_tokens

    def count_tokens(self, text: str) -> int:
        return self.judge.count_tokens(text)

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        self.pairs += 1
        self.judge.submit(ticket, pair)

    def decide(self) -> Sequence[tuple[Any, Verdict | None]]:
        return self.judge.decide()


def _with_clusters(row: Row, ids: list[int]) -> Row:
    changes: Any = {"cluster_ids": ids, "semantic_entropy": entropy_of_clusters(ids)}
    return dataclasses.replace(row, samples=row.samples[: len(ids)], **changes)


def screened(rows: list[Row], judge: Judge, rule: Rule) -> list[Row]:
    asked = (
        (row.key, one_line(row.question), [rule.compared(row.question, x) for x in row.replies[1:]])
        for row in rows
    )
    found = dict(cluster(judge, asked, rule, fast=True))
    return [_with_clusters(row, found[row.key] or row.cluster_ids) for row in rows]


def stopped_early(row: Row, threshold: float) -> Row:
    """Its entropy is the least that the missing samples could give, which is on the right side."""
    total = len(row.samples)
    for count in range(1, total + 1):
        ids = row.cluster_ids[:count]
        least = entropy_of_clusters(ids + [max(ids, key=ids.count)] * (total - count))
        most = entropy_of_clusters([*ids, *range(count, total)])
        if (least > threshold) == (most > threshold):
            break
    return dataclasses.replace(_with_clusters(row, ids), semantic_entropy=least)


def main(_: list[str]) -> None:
    run = jaxsep.open_run(str(_RUN.value))
    exact, tap = run.rows, run.taps[0]
    final = Prober(run).design().final
    judge = _Counted(jaxsep.load_judge(run.manifest["nli"]["name"]))
    ways = {
        "Exact": exact,
        "`--fast`": screened(exact, judge, RULES[run.manifest["settings"]["clustering"]]),
        "Stopping early": [stopped_early(row, final.threshold) for row in exact],
    }
    print("| | Samples | Same side | Detector | The paper's probe | Semantic entropy |")
    print("|---|---|---|---|---|---|")
    for name, rows in ways.items():
        run.rows = rows
        prober = Prober(run)
        scores = Signals(prober, tap).tested("slt"), prober.probing("slt", tap).tested_logits
        aurocs = (jaxsep.auroc(prober.wrong, x, prober.graded) for x in (*scores, prober.entropies))
        same = np.mean((prober.entropies > final.threshold) == final.labels)
        cells = [f"{np.mean([len(row.samples) for row in run.rows]):.1f}", f"{same:.1%}"]
        print(f"| {name} | {' | '.join([*cells, *(f'{x:.3f}' for x in aurocs)])} |", flush=True)
    print(f"\nWith `--fast`, the NLI model read {judge.pairs / len(exact):.1f} pairs a question.")


if __name__ == "__main__":
    app.run(main)
