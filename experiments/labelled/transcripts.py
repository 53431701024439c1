"""Changes of price, date or policy, buried in model-written support transcripts."""

import sys
from pathlib import Path

from absl import flags

from experiments.labelled import measuring
from jaxsep.cli.flags import loaded_judge
from jaxsep.cli.main import launch
from jaxsep.data.dialogues import dialogues_of
from jaxsep.data.records import Record
from jaxsep.dialogue.scoring import Scorer


def define_flags(values: flags.FlagValues) -> None:
    measuring.define_labelled(values, "Transcripts, each with its `half` and `planted_turn`.")
    values.set_default("data", str(Path(__file__).with_name("transcripts.jsonl")))


def main(values: flags.FlagValues) -> None:
    rows = [row for row in measuring.read_lines(values.data) if row["half"] == values.half]
    planted = {(row["id"], row["planted_turn"]) for row in rows if row["planted_turn"]}
    dialogues = dialogues_of([Record(row["id"], row) for row in rows])
    turns = Scorer(loaded_judge(values)).score_dialogues(dialogues)
    flagged = {(turn["dialogue"], turn["turn"]) for turn in turns if turn["flagged"]}
    print(f"Caught {len(flagged & planted)} of {len(planted)}. Missed: {sorted(planted - flagged)}")
    others = sorted(flagged - planted)
    print(f"Flagged {len(others)} of the other {len(turns) - len(planted)} turns: {others}")


if __name__ == "__main__":
    launch("python -m experiments.labelled.transcripts", sys.modules[__name__], sys.argv[1:])
