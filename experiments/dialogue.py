"""Every dialogue study, for one model: build dialogues, answer them, score them, and report.

Each stage is stored in OUT, and the same command goes on after the last that finished. The
dialogues there are in the format of `jaxsep dialogue`.
"""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

from absl import flags

from jaxsep.cli import dialogue as command
from jaxsep.cli.flags import define_required
from jaxsep.cli.main import launch
from jaxsep.data.dialogues import Dialogue, dialogues_of, read_dialogues
from jaxsep.data.readers import read_tasks
from jaxsep.data.records import Record
from jaxsep.defaults import MODEL
from jaxsep.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    define_required(values, "out", "A folder for the dialogues, their scores and the report.")
    flags.DEFINE_string("data", "squad", "Questions with passages and references.", values)
    flags.DEFINE_string(
        "real", None, "Real transcripts, such as QuAC's, to count flags on.", values
    )
    flags.DEFINE_string("model", MODEL, "The language model.", values)
    flags.DEFINE_integer("generated", 125, "How many dialogues the model answers.", 2, None, values)
    flags.DEFINE_integer("planted", 200, "How many get a planted change.", 2, None, values)
    flags.DEFINE_integer("max_words", 70, "In a passage.", 1, None, values)
    command.define_scoring(values)
    values.set_default("clustering", "entailment")  # as in the paper


class Stages:
    def __init__(self, values: flags.FlagValues):
        from jaxsep.storage import Storage

        self.values, self.storage = values, Storage(values.out)
        settings = {name: values[name].value for name in values if name not in ("out", "mesh")}
        stored = self.storage.read_json("settings.json")
        if stored != settings and not self.storage.is_empty():
            raise InputError(
                f"{values.out} holds other work. Repeat its flags, or choose a new folder."
            )
        self.storage.write_json("settings.json", settings)

    @functools.cached_property
    def loaded(self) -> Any:
        return command.conversation_of(self.values, self.values.model)

    def kept(self, name: str, make: Callable[[], list[dict[str, Any]]]) -> list[dict[str, Any]]:
        if (content := self.storage.read(f"{name}.jsonl")) is None:
            print(f"Making {name}.", file=sys.stderr)
            content = "".join(json.dumps(record) + "\n" for record in make()).encode()
            self.storage.write(f"{name}.jsonl", content)
        return list(map(json.loads, content.splitlines()))

    def dialogues(self, name: str, make: Callable[[], list[Dialogue]]) -> list[Dialogue]:
        records = self.kept(name, lambda: [dialogue.as_record() for dialogue in make()])
        return dialogues_of([Record(name, record) for record in records])

    def answered(self, name: str, build: Callable[[Any], list[Dialogue]]) -> list[Dialogue]:
        from jaxsep.dialogue.building import Writer

        built = self.dialogues(name, lambda: build(Writer(self.loaded.speaker)))
        return self.dialogues(f"{name}-answered", lambda: self.loaded.speaker.complete(built))

    def scores(self, name: str, dialogues: list[Dialogue]) -> list[dict[str, Any]]:
        return self.kept(f"{name}-scores", lambda: self.loaded.scorer.score_dialogues(dialogues))

    def scored(self, name: str, dialogues: list[Dialogue]) -> Any:
        from jaxsep.studies.dialogue import Turns, in_plain_form

        ours = self.scores(name, dialogues)
        plain = self.kept(
            f"{name}-plain", lambda: in_plain_form(self.loaded.scorer, dialogues, ours)
        )
        return Turns(ours, plain)


def main(values: flags.FlagValues) -> None:
    from jaxsep.dialogue import building, planting
    from jaxsep.inert import as_csv
    from jaxsep.report import dialogues as page
    from jaxsep.report.audit import Audit
    from jaxsep.report.sections import as_text, write_figures
    from jaxsep.studies.dialogue import study

    real = read_dialogues(values.real) if values.real else None
    if real and any(turn.answer is None for dialogue in real for turn in dialogue.turns):
        raise InputError(f"Expected transcripts with every answer in {values.real}.")
    passages = building.passages(read_tasks([values.data])[0], values.seed, values.max_words)
    if not passages:
        raise InputError(f"{values.data} has no passage of at most {values.max_words} words.")
    stages = Stages(values)
    builders = {
        "planted": lambda writer: planting.plant(writer, passages, values.planted, values.seed),
        "generated": lambda writer: building.build(writer, passages[: values.generated]),
    }
    turns = {
        name: stages.scored(name, stages.answered(name, build)) for name, build in builders.items()
    }
    tables = study(**turns, real=stages.scores("real", real) if real else [])
    for name, own in turns.items():
        count = len(set(own["dialogue"]))
        print(f"{name.capitalize()}: {count} dialogues, {len(own.records)} turns.", file=sys.stderr)
    for name, records in tables.items():
        stages.storage.write_json(f"studies/{name}.json", {"records": records})
        stages.storage.write(f"studies/{name}.csv", as_csv(records))
    sections = list(page.study_sections(tables))
    audit = Audit(f"{values.out}/report.html", 50)
    for record in turns["generated"].records:
        audit.add(record)
    path = audit.write(sections, write_figures(stages.storage, sections))
    print(f"{as_text(sections)}\nReport: {path}", file=sys.stderr)


if __name__ == "__main__":
    launch("python -m experiments.dialogue", sys.modules[__name__], sys.argv[1:])
