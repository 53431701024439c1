"""Every short-form study of Kossen et al. (2024), for one model. It can be stopped and resumed.

OUT/run gets the labelled questions, the studies and the report. OUT/context gets some of the
questions again, with their contexts, from the first data set that has any.
"""

import sys

from absl import flags

from jaxsep.cli import label, report, run, train
from jaxsep.cli.main import launch
from jaxsep.runs.manifest import PAPERS_RULES

DATA = "TriviaQA=triviaqa,SQuAD=squad_v2,NQ-open=nq_open"


def define_flags(values: flags.FlagValues) -> None:
    label.define_flags(values)
    about = "How many questions to label again with their contexts."
    flags.DEFINE_integer("context_limit", 300, about, 1, flag_values=values)
    paper = {"data": DATA, "limit": 2000, "own_demonstrations": True, "p_true": True}
    for name, default in (paper | PAPERS_RULES | {"taps": "hidden,residual,mlp"}).items():
        values.set_default(name, default)


def main(values: flags.FlagValues) -> None:
    from jaxsep import hosts
    from jaxsep.studies import stored
    from jaxsep.studies.bench import Bench
    from jaxsep.studies.context import context

    tasks = run.trainable_tasks(values)
    labelled = label.label_tasks(values, tasks, out=f"{values.out}/run")
    train.train_and_print(labelled, studies=True)
    bench = Bench(labelled)
    studied = [task.name for task in bench.tasks if any(row.passage for row in task.rows)]
    if with_contexts := [task for task in tasks if task.name in studied]:
        again = label.label_tasks(
            values,
            with_contexts[:1],
            out=f"{values.out}/context",
            context=True,
            taps=values.taps[:1],
            limit=min(values.context_limit, values.limit),
            p_true=False,
            scores=None,
        )
        stored.store(bench, context(bench, again))
    if hosts.is_first():
        report.write_and_print(labelled)


if __name__ == "__main__":
    launch("python -m experiments.short_form", sys.modules[__name__], sys.argv[1:])
