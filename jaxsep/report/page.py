"""A run's report."""

from typing import Any

import numpy as np

from jaxsep.errors import InputError
from jaxsep.report import detector, overview, paragraphs, studies, table
from jaxsep.report.html import clusters, render
from jaxsep.report.sections import write_figures
from jaxsep.report.verdict import verdict
from jaxsep.runs.folder import RESULTS, Run
from jaxsep.runs.row import Row
from jaxsep.studies.stored import current
from jaxsep.training.train import current_results

REPORT = "report.html"
_EXAMPLES, _PARAGRAPHS = 5, 4


def write_report(run: Run) -> str:
    """Writes the page, and its figures beside it. Returns the page's path."""
    with run.storage.damage_reported(RESULTS):
        page = (_by_sentence if run.by_sentence else _by_answer)(run, results_of(run))
    run.storage.write(REPORT, page)
    return str(run.storage.path / REPORT)


def results_of(run: Run) -> dict[str, Any]:
    if (results := current_results(run)) is None:
        is_new = run.storage.read(RESULTS) is None
        state = "has no results yet" if is_new else "has grown or been graded since it was trained"
        raise InputError(f"{run.storage.path} {state}. Run `jaxsep train` on it first.")
    return results


def _by_sentence(run: Run, results: dict[str, Any]) -> str:
    sections = list(paragraphs.sections(results))
    return render(
        "paragraphs.html",
        write_figures(run.storage, sections),
        overview=sections,
        **paragraphs.examples(run.rows, results["detector"]["tested_risks"], _PARAGRAPHS),
        **_shared(run, results),
    )


def _by_answer(run: Run, results: dict[str, Any]) -> str:
    first, *rest = overview.sections(results)
    own = [first, *detector.sections(results, run.manifest["settings"]["num_samples"]), *rest]
    by_task = studies.sections(current(run, results["tap"]))
    drawings = write_figures(run.storage, [*own, *by_task])
    order = np.argsort(results["detector"]["tested_scores"], kind="stable")
    rows = [run.rows[index] for index in order]
    wrong = [row for row in rows[: len(rows) // 2] if row.correct is False][:_EXAMPLES]
    return render(
        "run.html",
        drawings,
        overview=own,
        studies=by_task,
        most_trusted=list(map(_example, rows[:_EXAMPLES])),
        least_trusted=list(map(_example, rows[::-1][:_EXAMPLES])),
        confidently_wrong=list(map(_example, wrong)),
        **_shared(run, results),
    )


def _shared(run: Run, results: dict[str, Any]) -> dict[str, Any]:
    return {
        "manifest": run.manifest,
        "results": results,
        "verdict": verdict(results, run.rows),
        "summary": table.summary(results),
        "example_prompt": run.rows[0].prompt,
    }


def _example(row: Row) -> dict[str, Any]:
    return {"row": row, "clusters": clusters(row.samples, row.cluster_ids)}
