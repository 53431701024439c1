"""Contradictions that people found in chats with bots, in DECODE.

A row has `messages`, `last_turn_contradicts` and the `conversation` that it is a prefix of.
"""

import sys

import numpy as np
from absl import flags

from experiments.labelled import measuring
from jaxsep.cli.flags import loaded_judge
from jaxsep.cli.main import launch
from jaxsep.data.dialogues import dialogues_of
from jaxsep.data.records import Record
from jaxsep.dialogue.scoring import Scorer, moments_of
from jaxsep.evidence.judging import judged


def define_flags(values: flags.FlagValues) -> None:
    measuring.define_labelled(values, "DECODE's human-bot chats, as JSON Lines.")


def main(values: flags.FlagValues) -> None:
    by_id = {row["id"]: row for row in measuring.read_half(values, "conversation")}
    chats = dialogues_of([Record(name, row) for name, row in by_id.items()])
    dialogues = [chat for chat in chats if len(chat.turns) > 1]  # one turn has nothing before it
    rows = [by_id[dialogue.id] for dialogue in dialogues]
    judge = loaded_judge(values)
    scored = Scorer(judge).score([[*moments_of(dialogue)][-1] for dialogue in dialogues])
    pairs = [[(x.answer or "", d.turns[-1].answer or "") for x in d.turns[:-1]] for d in dialogues]
    chances = judged(judge, (pair for own in pairs for pair in own))
    plain = np.array([max(chances[pair].contradiction for pair in own) for own in pairs])
    scores = {
        "jaxsep": ([turn.risk for turn in scored], np.array([turn.flagged for turn in scored])),
        "Plain NLI, the worst earlier turn": (plain, plain > 0.5),
        "Length alone": ([len(dialogue.turns) for dialogue in dialogues], None),
    }
    labels = np.array([row["last_turn_contradicts"] for row in rows])
    bootstrap, table = measuring.resampling([row["conversation"] for row in rows]), {}
    for name, (risks, flagged) in scores.items():
        table[name] = {"AUROC": measuring.auroc_draws(bootstrap, labels, risks)}
        if flagged is not None:
            table[name]["Caught"] = bootstrap.mean(flagged, labels)
            table[name]["False alarms"] = bootstrap.mean(flagged, ~labels)
    measuring.print_table(f"{len(rows)} chats, {labels.sum()} with a contradiction", table)


if __name__ == "__main__":
    launch("python -m experiments.labelled.decode", sys.modules[__name__], sys.argv[1:])
