"""Calibrate a detector on new questions with references, and let it abstain with a guarantee."""

import dataclasses
import sys

from absl import flags

from jaxsep.cli import score
from jaxsep.cli.flags import (
    define_data,
    define_judge,
    define_nli,
    define_required,
    loaded_llm,
    tasks_of,
)
from jaxsep.cli.process import print_records, tell
lazy from jaxsep.detector.stored import check_target


def define_flags(values: flags.FlagValues) -> None:
    score.define_detector(values)
    define_data(values, None)
    define_required(values, "out", "A new folder for the calibrated detector.")
    about = "The share of wrong answers to accept among those given, such as 0.2."
    flags.DEFINE_float("max_error", None, about, 0, 1, values)
    flags.DEFINE_float("confidence", 0.9, "How sure that promise must be.", 0, 1, values)
    define_judge(values)
    define_nli(values, "the one that the detector was trained with")


def main(values: flags.FlagValues) -> None:
    questions = [question for task in tasks_of(values) for question in task.questions]

    check_target(values.out)
    detector = score.detector_of(values)
    judge = loaded_llm(values) if values.judge or values.judge_url else None
    promise = values.max_error, values.confidence
    kept = f"{values.out.rstrip('/')}.answers.jsonl"
    calibrated = detector.calibrate(
        questions, *promise, judge=judge, progress=True, answers_file=kept
    )
    calibrated.save(values.out)
    if found := calibrated.guarantee:
        if not sys.stdout.isatty():
            print_records([dataclasses.asdict(found)])
        print(
            f"It will answer about {found.answered:.0%} of such questions. With "
            f"{100 * found.confidence:g}% confidence, at most {100 * found.max_error:g}% of those "
            "answers are wrong.",
            file=sys.stderr,
        )
    tell(f"Detector: {values.out}")
