"""What a detector costs: in bulk, in each mode, and for one question.

    python -m experiments.benchmarks.detector --detector RUN/detector --data questions.jsonl

Each is run on some questions to compile, and timed on as many others.
"""

import statistics
import time
from collections.abc import Callable

from absl import app, flags

import jaxsep
from jaxsep.data.readers import read_tasks

_DETECTOR = flags.DEFINE_string("detector", None, "The detector's folder.", required=True)
_DATA = flags.DEFINE_string("data", "demo", "Questions with references.")
_QUESTIONS = flags.DEFINE_integer("questions", 128, "How many in bulk.")


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main(_: list[str]) -> None:
    detector, count = jaxsep.Detector.load(str(_DETECTOR.value)), _QUESTIONS.value
    questions = read_tasks([_DATA.value])[0].shuffled(1)
    modes: dict[str, Callable[..., object]] = {
        "Answering, in bulk": detector.ask,
        "Before answering, in bulk": detector.before,
        "Written answers, in bulk": lambda own: detector.score(own, [x.answers[0] for x in own]),
    }
    print("| | First call, seconds | Then, milliseconds a question |\n|---|---|---|")
    for name, work in modes.items():
        first, then = (seconds(work, questions[n : n + count]) for n in (0, count))
        print(f"| {name} | {first:.1f} | {1000 * then / count:.0f} |", flush=True)
    first, *rest = (seconds(detector.ask, [question]) for question in questions[:21])
    print(f"| One question | {first:.1f} | {1000 * statistics.median(rest):.0f} |")


if __name__ == "__main__":
    app.run(main)
