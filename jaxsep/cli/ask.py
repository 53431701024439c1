"""Ask a question, and see the answer with its risk.

The question follows the flags. Without one, it keeps asking for more.
"""

import dataclasses
import sys
from typing import TYPE_CHECKING

from absl import flags

from jaxsep.cli import score
from jaxsep.cli.process import converse, print_records
from jaxsep.errors import InputError
from jaxsep.inert import printable
from jaxsep.report.names import RISKS

if TYPE_CHECKING:
    from jaxsep.detector.detector import Answer

TAKES_WORDS = True


def define_flags(values: flags.FlagValues) -> None:
    score.define_detector(values)
    flags.DEFINE_string("context", None, "For a detector that was trained with contexts.", values)
    score.define_modes(values)


def main(values: flags.FlagValues, *words: str) -> None:
    detector, mode = score.detector_of(values), score.mode_of(values)
    if values.context and not detector.prompt.with_context:
        raise InputError("The detector was trained without contexts, so it takes no --context.")

    def reply(question: str) -> "Answer":
        (answer,) = detector.stream([{"question": question, "context": values.context}], **mode)
        print("\n".join(map(printable, _shown(answer))), file=sys.stderr)
        return answer

    for answer in [reply(" ".join(words))] if words else converse(reply):
        if not sys.stdout.isatty():
            print_records([dataclasses.asdict(answer)])


def _shown(answer: "Answer") -> list[str]:
    if answer.risk is None:
        return ["(The reply ended before any answer.)"]
    said = "(Abstains.)" if answer.abstain else answer.answer
    lines = [] if said is None else [said or "(An empty answer.)"]
    lines.append(f"  risk {answer.risk:.2f}: the probability {RISKS[answer.risk_of]}")
    lines += ["  the token limit cut this answer"] * answer.truncated
    lines += ["  this is a refusal"] * answer.refused
    if answer.semantic_entropy is not None:
        lines.append(f"  semantic entropy {answer.semantic_entropy:.2f}, from samples")
    return lines
