"""The grading stage: a language model judges each answer against its references."""

import logging
from collections.abc import Iterator

from jaxsep import hosts
from jaxsep.models import memory
from jaxsep.models.layers import resolve_dtype
from jaxsep.resources import Resources
from jaxsep.runs import folder
from jaxsep.runs.notes import Key
from jaxsep.runs.saving import save_as_they_come
from jaxsep.semantics.judges import Shared, Source, load_alone

_log = logging.getLogger(__name__)


def grade(run: folder.Run, source: Source, resources: Resources) -> folder.Run:
    """Grades the rows that this judge has not, and makes it the run's judge."""
    notes = run.grades_by(source.identity)
    done = notes.read()
    rows = [row for row in run.rows if row.answers and row.key not in done]
    if rows:
        dtype = resolve_dtype(run.manifest["settings"]["dtype"])
        _log.info("Grading with %s.", source.identity["name"])
        mesh = source.model.plan().mesh if isinstance(source, Shared) else resources.mesh
        judge, team = load_alone(source, dtype, memory.available(resources), mesh)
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
    if hosts.is_first():
        run.storage.write_json(folder.JUDGE, source.identity)
    hosts.wait()
    run = folder.open_run(run.storage.path)
    if run.ungraded:
        _log.warning(
            "The judge's reply could not be read for %d of %d answers. They stay ungraded, and the "
            "same command asks again.",
            run.ungraded,
            sum(bool(row.answers) for row in run.rows),
        )
    return run
