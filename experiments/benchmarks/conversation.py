"""What a late turn of a conversation costs, beside an early one.

    python -m experiments.benchmarks.conversation

The same five questions are asked as turns 3 to 7 and as turns 48 to 52, so that only the length
of the history differs. A first pass compiles, and the second is timed.
"""

import statistics
import time

from absl import app, flags

import jaxsep
from jaxsep.data.readers import read_tasks
from jaxsep.defaults import MODEL, NLI

_MODEL = flags.DEFINE_string("model", MODEL, "The language model.")
_NLI = flags.DEFINE_string("nli", NLI, "The NLI model.")
_TIMED = 5


def seconds_a_turn(conversation: jaxsep.Conversation, middle: int) -> float:
    questions = read_tasks(["demo"])[0].shuffled(0)
    *added, last = questions[_TIMED : _TIMED + middle - _TIMED // 2 - 1]
    for question in added:
        conversation.add(question.question, question.answers[0])
    conversation.ask(last.question)  # brings the cache up to date
    seconds = []
    for question in questions[:_TIMED]:
        start = time.perf_counter()
        conversation.ask(question.question)
        seconds.append(time.perf_counter() - start)
    return statistics.mean(seconds)


def main(_: list[str]) -> None:
    first = jaxsep.Conversation(_MODEL.value, _NLI.value)
    for _pass in ("compiling", "timed"):
        early, late = (seconds_a_turn(first.new(), middle) for middle in (5, 50))
    print("| Turn 5, seconds | Turn 50, seconds | Ratio |\n|---|---|---|")
    print(f"| {early:.2f} | {late:.2f} | {late / early:.2f} |")


if __name__ == "__main__":
    app.run(main)
