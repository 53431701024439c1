"""Ask a question, and see the answer with its risk.

The question follows the flags. Without one, it keeps asking for more. With a detector that was
trained by sentence, the answer appears as it grows, and doubtful sentences are marked.
"""

import dataclasses
import os
import sys

from absl import flags

from jaxsep.cli import score
from jaxsep.cli.process import converse, print_records
from jaxsep.errors import InputError
from jaxsep.inert import printable
from jaxsep.report.names import RISKS
lazy from jaxsep.detector.answers import Answer

TAKES_WORDS = True
_RED, _PLAIN = "\x1b[1;31m", "\x1b[0m"


def define_flags(values: flags.FlagValues) -> None:
    score.define_detector(values)
    flags.DEFINE_string("context", None, "For a detector that was trained with contexts.", values)
    score.define_modes(values)


def main(values: flags.FlagValues, *words: str) -> None:
    detector, mode = score.detector_of(values), score.mode_of(values)
    if values.context and not detector.prompt.with_context:
        raise InputError("The detector was trained without contexts, so it takes no --context.")

    # An answer that may yet be withheld or sampled for cannot be shown as it grows.
    streams = detector.by_sentence and not (detector.guarantee or values.before)
    streams = streams and values.cascade is None

    def reply(text: str) -> Answer:
        question, page = {"question": text, "context": values.context}, _Page()
        for answer in detector.watch(question) if streams else detector.stream([question], **mode):
            if not answer.abstain:
                page.show(answer, with_marks=detector.by_sentence and not answer.unfamiliar)
        print("\n" * page.has_text + "\n".join(_verdict(answer)), file=sys.stderr)
        return answer

    for answer in [reply(" ".join(words))] if words else converse(reply):
        if not sys.stdout.isatty():
            print_records([dataclasses.asdict(answer)])


class _Page:
    """Prints an answer as it grows, with a mark after each doubtful sentence."""

    def __init__(self) -> None:
        self._printed, self._marked = "", 0  # the text so far, and the end of the last mark

    @property
    def has_text(self) -> bool:
        return bool(self._printed)

    def show(self, answer: Answer, with_marks: bool) -> None:
        text = answer.answer or ""
        if not text.startswith(self._printed):  # what was printed has turned out to be reasoning
            _write("\n")
            self._printed, self._marked = "", 0
        for sentence in answer.sentences if with_marks else ():
            if sentence["flagged"] and sentence["end"] > self._marked:
                self._print_up_to(text, sentence["end"])
                mark, self._marked = f"[doubtful: {sentence['risk']:.2f}]", sentence["end"]
                _write(f" {_RED}{mark}{_PLAIN}" if _has_colour() else f" {mark}")
        self._print_up_to(text, len(text))

    def _print_up_to(self, text: str, end: int) -> None:
        _write("\n".join(map(printable, text[len(self._printed) : end].split("\n"))))
        self._printed = text[: max(len(self._printed), end)]


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _has_colour() -> bool:
    return sys.stderr.isatty() and not os.environ.get("NO_COLOR")


def _verdict(answer: Answer) -> list[str]:
    lines = ["(Abstains.)"] if answer.abstain else ["(An empty answer.)"] * (answer.answer == "")
    if answer.risk is None and answer.answer is None:
        return ["(The reply ended before any answer.)"]
    if answer.risk is None:
        lines.append("  no risk: the answer claims nothing")
    elif answer.unfamiliar:
        lines.append(
            f"  unfamiliar: this is unlike what the detector was trained on, so its score of "
            f"{answer.risk:.2f} says little"
        )
    else:
        lines.append(f"  risk {answer.risk:.2f}: the probability {RISKS[answer.risk_of]}")
    lines += ["  the token limit cut this answer"] * answer.truncated
    lines += ["  this is a refusal"] * answer.refused
    if answer.semantic_entropy is not None:
        count = f"{answer.samples_drawn} " if answer.samples_drawn else ""
        lines.append(f"  semantic entropy {answer.semantic_entropy:.2f}, from {count}samples")
    return lines
