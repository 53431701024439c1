"""Every long-form study of Kossen et al. (2024), for one model. It can be stopped and resumed.

OUT/run gets the labelled questions, the studies and the report. --judge grades the answers. Where
an NLI model clusters them, the judge's verdicts on entailment are then compared with its own.
"""

import gc
import sys

from absl import flags

from experiments import short_form
from experiments.studies import agreement
from jaxsep.cli import label, report, run, train
from jaxsep.cli.main import launch
from jaxsep.runs.manifest import PAPERS_RULES


def define_flags(values: flags.FlagValues) -> None:
    label.define_flags(values)
    flags.register_validator("judge", bool, "long answers need a judge to grade them", values)
    about = "How many questions to check the judge on."
    flags.DEFINE_integer("checked", 30, about, 2, flag_values=values)
    paper = {"data": short_form.DATA, "limit": 1000, "long_form": True, "p_true": True}
    for name, default in (paper | PAPERS_RULES).items():
        values.set_default(name, default)


def main(values: flags.FlagValues) -> None:
    from jaxsep import hosts
    from jaxsep.studies import stored
    from jaxsep.studies.bench import Bench

    labelled = label.label_tasks(values, run.trainable_tasks(values), out=f"{values.out}/run")
    train.train_and_print(labelled, studies=True)
    bench = Bench(labelled)
    checked = stored.current(labelled, bench.tap).get("agreement", [{}])[0].get("questions")
    if not (checked == values.checked or values.nli_url or values.nli == values.judge):
        gc.collect()  # frees the models that are done with
        stored.store(bench, agreement.tables(bench, values))
    if hosts.is_first():
        report.write_and_print(labelled)


if __name__ == "__main__":
    launch("python -m experiments.long_form", sys.modules[__name__], sys.argv[1:])
