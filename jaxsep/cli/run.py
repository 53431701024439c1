"""Label, train and report: from questions to a probe. With --out alone, the demo."""

from absl import flags

from jaxsep.cli import label, report, train
from jaxsep.data.readers import read_tasks

define_flags = label.define_flags


def main(values: flags.FlagValues) -> None:
    from jaxsep import hosts
    from jaxsep.probes import folds

    tasks = read_tasks(values.data)
    chosen = [q for task in tasks for q in task.shuffled(values.seed)[: values.limit]]
    folds.split(chosen)  # refuses too few questions now, not after labelling them
    run = label.label_tasks(values, tasks)
    train.train_and_print(run)
    if hosts.is_first():
        report.write_and_print(run)
