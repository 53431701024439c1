"""The grading stage: a language model or a function judges each answer by its references."""

import logging
from collections.abc import Iterator

from jaxsep import hosts
from jaxsep.data.questions import digest
from jaxsep.resources import Resources
from jaxsep.runs import folder
from jaxsep.runs.notes import Key
from jaxsep.runs.saving import save_as_they_come
from jaxsep.semantics.judges import Source, load_for_stage
from jaxsep.semantics.own_grader import FunctionGrader

_log = logging.getLogger(__name__)


def grade(run: folder.Run, source: Source, resources: Resources) -> folder.Run:
    """Grades the rows that this judge has not, and makes it the run's judge."""
    notes = run.grades_by(source.identity)
    done = notes.read()
    rows = [row for row in run.rows if row.answers and row.key not in done]
    if rows:
        _log.info("Grading with %s.", source.identity["name"])
        judge, team = load_for_stage(source, run.manifest["settings"]["dtype"], resources)
        own = team.share(rows)

        def graded() -> Iterator[tuple[Key, bool | None]]:
            for start in range(0, len(own), judge.referee.batch):
                batch = own[start : start + judge.referee.batch]
                verdicts = judge.grade([(row.question, row.answers, row.answer) for row in batch])
                yield from zip((row.key for row in batch), verdicts, strict=True)

        save_as_they_come(
            graded(),
            lambda batch: notes.write([note for note in batch if note[1] is not None]),
            title="Grading",
            total=len(own),
            team=team,
            seconds=resources.save_every,
        )
    run = _graded_by(run, source.identity)
    if run.ungraded:
        _log.warning(
            "The judge's reply could not be read for %d of %d answers. They stay ungraded, and the "
            "same command asks again.",
            run.ungraded,
            sum(bool(row.answers) for row in run.rows),
        )
    return run


def grade_by_function(run: folder.Run, grader: FunctionGrader) -> folder.Run:
    """Grades every row anew, since nothing tells whether a function has changed."""
    rows = [row for row in run.rows if row.answers] or run.rows
    verdicts = grader.grade([(row.question, row.answers, row.answer) for row in rows])
    notes = list(zip((row.key for row in rows), verdicts, strict=True))
    identity = {"name": grader.name, "revision": digest(notes).hex(), "kind": "function"}
    if hosts.is_first() and not run.grades_by(identity).read():
        run.grades_by(identity).write(notes)
    return _graded_by(run, identity)


def _graded_by(run: folder.Run, identity: dict[str, str]) -> folder.Run:
    if hosts.is_first():
        run.storage.write_json(folder.JUDGE, identity)
    hosts.wait()
    return folder.open_run(run.storage.path)
