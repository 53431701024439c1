"""What stopping early costs a hosted model's detector, replayed on a run that has all its samples.

The rule's form was chosen on folds 0 and 1, so only the other three are scored.
"""

import dataclasses
import sys
from typing import Any

import numpy as np
from absl import flags

import jaxsep
from experiments.detector import TEST
from jaxsep.cli.flags import define_run
from jaxsep.cli.main import launch
from jaxsep.report.table import aligned, distinct, pivot, select
from jaxsep.studies.bench import Bench, estimates
from jaxsep.training.probing import Prober
from jaxsep.training.sampling_fit import SamplingFit

define_flags = define_run


def main(values: flags.FlagValues) -> None:
    bench = Bench(jaxsep.open_run(values.run), scored_folds=TEST)
    found: dict[str, dict[Any, Any]] = {task.name: {} for task in bench.tasks}
    for server in ("with_log_probabilities", "without_them"):
        prober = Prober(bench.run)
        if server == "without_them":
            prober.rows = [dataclasses.replace(row, log_probs=[[]]) for row in prober.rows]
        (scores, counts), full = (fit := SamplingFit(prober)).tested, fit.full_scores
        for task in bench.tasks:
            early, late = (task.for_wrong(own[task.indices]) for own in (scores, full))
            drawn = task.bootstrap.mean(np.asarray(counts)[task.indices], task.scored)
            measures = {"samples": drawn, "auroc": early, "with_all": late, "loss": late - early}
            found[task.name] |= {(server, name): draws for name, draws in measures.items()}
    records = estimates(found, "server", "measure")
    print(
        aligned(pivot(select(records, task=distinct(records, "task")[-1]), ["server"], "measure"))
    )


if __name__ == "__main__":
    launch("python -m experiments.stopping", sys.modules[__name__], sys.argv[1:])
