"""Another model's biographies, read without any source, and scored against people's labels."""

import dataclasses
import functools
import sys

from absl import flags

from experiments.labelled.measuring import auroc_draws
from experiments.sentences import measuring
from jaxsep.cli.main import launch
from jaxsep.data.readers import Columns, read_written
from jaxsep.training.bootstrap import Bootstrap
from jaxsep.training.sentence_fit import SentenceFit


def define_flags(values: flags.FlagValues) -> None:
    measuring.define_run(values, "WikiBio as JSON Lines, with `answer` and `spans`.")


def main(values: flags.FlagValues) -> None:
    questions = [
        dataclasses.replace(x, written=x.written and x.written._replace(samples=()))
        for x in read_written(values.data, Columns(), "answer")
    ]
    fit = SentenceFit(sentences := measuring.labelled(values, questions), "hidden")
    bootstrap, bad = Bootstrap(sentences.groups), fit.unsupported
    measuring.print_paired(
        f"{fit.known.sum()} sentences, {bad[fit.known].sum()} inaccurate",
        {measuring.HEAD: fit.tested_risks, **measuring.free_scores(sentences.log_probs)},
        {"AUROC": functools.partial(auroc_draws, bootstrap, bad, counted=fit.known)},
    )


if __name__ == "__main__":
    launch("python -m experiments.sentences.wikibio", sys.modules[__name__], sys.argv[1:])
