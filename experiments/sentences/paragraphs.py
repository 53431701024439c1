"""A model's own paragraphs, each on four trivia questions, with sentences graded by references.

The head never sees a reference. A sentence is graded against the question whose words it repeats.
"""

import functools
import sys
from collections.abc import Sequence

import numpy as np
from absl import flags

import jaxsep
from experiments.labelled.measuring import auroc_draws
from experiments.sentences import measuring
from jaxsep.cli.main import launch
from jaxsep.data.questions import Question, digest
from jaxsep.data.readers import read_questions
from jaxsep.detector.calibration import calibration_error, held_out_risks
from jaxsep.text.retrieval import keys
from jaxsep.training.bootstrap import Bootstrap
from jaxsep.training.sentence_fit import SentenceFit, Sentences

INSTRUCTION = "Answer each of the four questions in one sentence, all in one paragraph."
DEMONSTRATION = (
    "What is the capital of Canada?\nWho painted The Starry Night?\n"
    "In which year did the Berlin Wall fall?\nWhich gas makes up most of the air?",
    "The capital of Canada is Ottawa. The Starry Night was painted by Vincent van Gogh. "
    "The Berlin Wall fell in 1989. Most of the air is nitrogen.",
)
_MOST_WORDS = 12  # a small model mixes longer questions up


def define_flags(values: flags.FlagValues) -> None:
    measuring.define_run(values, "Questions with references, such as TriviaQA's.")
    flags.DEFINE_integer("paragraphs", 600, "How many to write.", flag_values=values)
    about = "How many of the first paragraphs served to choose the form. The others are reported."
    flags.DEFINE_integer("tuning", 140, about, flag_values=values)


def grade(sentence: str, asked: Sequence[Question]) -> float:
    """Returns 1 if it is wrong, 0 if it is right, and NaN if it is about none of the questions."""
    shares = [len(keys(sentence) & keys(x.question)) / max(len(keys(x.question)), 1) for x in asked]
    question = asked[int(np.argmax(shares))]
    # An alias made of the question's own words would pass any sentence that repeats the question.
    answers = [x for x in question.answers if not keys(x) <= keys(question.question)]
    is_right = jaxsep.is_correct(sentence, answers or question.answers, question.question)
    return float(not is_right) if max(shares) >= 0.5 else np.nan


def graded(values: flags.FlagValues) -> tuple[Sentences, np.ndarray, np.ndarray]:
    """Returns the run's sentences, their grades, and which are for tuning."""
    short = [
        x
        for x in read_questions(values.data)
        if len(x.question.split()) <= _MOST_WORDS and x.question.endswith("?")
    ]
    short.sort(key=lambda x: digest(x.question))
    fours = [short[4 * n : 4 * n + 4] for n in range(min(values.paragraphs, len(short) // 4))]
    prompts = [Question(str(n), "\n".join(x.question for x in own)) for n, own in enumerate(fours)]
    sentences = measuring.labelled(
        values, prompts, instruction=INSTRUCTION, demonstrations=[DEMONSTRATION]
    )
    pairs = [(int(row.id), row.answer, x) for row in sentences.run.rows for x in row.sentences]
    grades = [grade(text[x["start"] : x["end"]], fours[n]) for n, text, x in pairs]
    is_tuning = np.array([n < values.tuning for n, _, _ in pairs])
    return sentences, np.where(sentences.is_claim, grades, np.nan), is_tuning


def main(values: flags.FlagValues) -> None:
    sentences, grades, is_tuning = graded(values)
    fit, wrong, tested = (
        SentenceFit(sentences, "hidden"),
        grades == 1,
        ~np.isnan(grades) & ~is_tuning,
    )
    rows = sentences.run.rows
    answers = np.array([not x["is_echo"] for row in rows for x in row.sentences])
    scores = {
        measuring.HEAD: fit.tested_risks,
        f"Support in {len(rows[0].samples)} samples": sentences.evidence,
        **measuring.free_scores(sentences.log_probs),
        "The head joined with the samples": fit.tested_joined,
        "A head that also learns from echoes": SentenceFit(
            sentences, "hidden", sentences.evidence
        ).tested_risks,
        "A head trained on the references": SentenceFit(sentences, "hidden", grades).tested_risks,
    }
    measure = functools.partial(auroc_draws, Bootstrap(sentences.groups), wrong)
    measuring.print_paired(
        f"AUROC on {tested.sum():,} sentences, {wrong[tested].sum():,} wrong",
        scores,
        {
            "All": functools.partial(measure, counted=tested),
            f"The {(tested & answers).sum():,} that add to the prompt": functools.partial(
                measure, counted=tested & answers
            ),
        },
    )
    again = held_out_risks(fit.tested_scores, wrong, ~np.isnan(grades), sentences.folds)
    for name, risks, labels, own in (
        ("unsupported sentences", fit.tested_risks, fit.unsupported, tested & fit.known),
        ("wrong ones", fit.tested_risks, wrong, tested),
        ("wrong ones, once calibrated on references", again, wrong, tested),
    ):
        print(f"Calibration error for {name}: {calibration_error(risks[own], labels[own]):.3f}")


if __name__ == "__main__":
    launch("python -m experiments.sentences.paragraphs", sys.modules[__name__], sys.argv[1:])
