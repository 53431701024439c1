"""Label, train and report: from questions to a detector. With --out alone, the demo."""

from absl import flags

from jaxsep.cli import label, report, train
from jaxsep.cli.flags import tasks_of
from jaxsep.data.questions import Task
from jaxsep.errors import InputError
lazy from jaxsep import hosts
lazy from jaxsep.probes import folds
lazy from jaxsep.runs.folder import read_manifest
lazy from jaxsep.runs.options import LabelOptions
lazy from jaxsep.storage import Storage


def define_flags(values: flags.FlagValues) -> None:
    label.define_flags(values)
    train.define_training(values)


def trainable_tasks(values: flags.FlagValues) -> list[Task]:
    """Refuses too few questions now, not after labelling them."""
    tasks, options = tasks_of(values), LabelOptions.of(**label.keywords(values))
    settings = options.settings_for(tasks, read_manifest(Storage(values.out)))
    questions = [q for task in tasks for q in settings.questions(task)[: values.limit]]
    if settings.by_sentence and (values.studies or values.form == "paper"):
        raise InputError("The paper's probes and studies need whole answers. Give --noby_sentence.")
    if values.model_url and (values.studies or values.form == "paper"):
        raise InputError("The paper's probes and studies need states, which no endpoint gives.")
    answers = [x.written.text if x.written else "" for x in questions]
    folds.split(questions, answers if settings.by_sentence else None)
    return tasks


def main(values: flags.FlagValues) -> None:
    tasks = trainable_tasks(values)
    run = label.label_tasks(values, tasks)
    scores = values.scores and [*values.scores, *["p_true"] * values.p_true]
    train.train_and_print(run, scores=scores, studies=values.studies, form=values.form)
    if hosts.is_first():
        report.write_and_print(run)
