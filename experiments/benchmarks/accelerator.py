"""Chat-sized work and labelling on an accelerator, beside `transformers`. It downloads nothing.

    python -m experiments.benchmarks.accelerator
    python -m experiments.benchmarks.accelerator --size toy --questions 64 --peer_questions 16

The models have random weights, in the shapes of Llama-3.1-8B for chats, and of Llama-2-7B and
DeBERTa-large for labelling. Each side runs in a process of its own. jaxsep's lines come first, so
that a peer that fails or runs out of time costs nothing else.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from absl import app, flags

from experiments.benchmarks import chats
from experiments.benchmarks.processes import measure

_SIZE = flags.DEFINE_enum("size", "7b", ["7b", "toy"], "The models' shapes.")
_ONLY = flags.DEFINE_multi_enum("only", ["chat", "labelling"], ["chat", "labelling"], "Which work.")
_QUESTIONS = flags.DEFINE_integer("questions", 4096, "For jaxsep to label.", 1)
_PEER_QUESTIONS = flags.DEFINE_integer(
    "peer_questions", 256, "For transformers to label. With 0 it does no work at all.", 0
)
_SIDES = {
    "jaxsep": "experiments.benchmarks.accelerator_jaxsep",
    "transformers": "third_party.transformers_random",
}
_QUESTIONS_A_SECOND = 250  # the target on one H100


def _rows(side: str, work: str) -> Iterator[list[str]]:
    count = _QUESTIONS.value if side == "jaxsep" else _PEER_QUESTIONS.value
    arguments: dict[str, Any] = {"size": _SIZE.value} | (
        {"questions": count} if work != "chat" else {}
    )
    share = os.environ.get("XLA_CLIENT_MEM_FRACTION", "0.9")  # as the `jaxsep` command sets it
    found = measure(
        _SIDES[side], work, given=json.dumps(arguments), XLA_CLIENT_MEM_FRACTION=share
    ).result
    device = f"{found['device']}, {found['peak'] / 1e9:.0f} GB"
    if work == "labelling":
        done = f"{found['tokens'] / count:.0f} tokens and {found['pairs'] / count:.0f} pairs"
        rate, first = f"{count / found['seconds']:.1f} a second", f"{found['first']:.0f} s"
        yield [f"Questions of {done}", side, rate, str(_QUESTIONS_A_SECOND), first, device]
        return
    for own, seconds, first in zip(
        chats.WORK[_SIZE.value], found["seconds"], found["first"], strict=True
    ):
        target = f"{chats.ON_AN_H100[own]} s" if own in chats.ON_AN_H100 else ""
        yield [str(own), side, f"{seconds:.2f} s", target, f"{first:.0f} s", device]


def main(_: list[str]) -> None:
    print("| Work | Side | Result | Target on an H100 | Warming up | Device |")
    print("|---|---|---|---|---|---|", flush=True)
    failed = []
    for side in list(_SIDES)[: 1 + bool(_PEER_QUESTIONS.value)]:
        for work in _ONLY.value:
            try:
                for row in _rows(side, work):
                    print(f"| {' | '.join(row)} |", flush=True)
            except subprocess.CalledProcessError:
                failed.append(f"{work} in {side}")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    app.run(main)
