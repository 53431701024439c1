"""The report: one HTML page that needs no other file, no script and no network."""

import base64
import collections
from typing import Any

import jinja2
import numpy as np

from jaxsep.errors import InputError
from jaxsep.report import overview, studies, table
from jaxsep.report.sections import write_figures
from jaxsep.runs.folder import RESULTS, Row, Run
from jaxsep.studies.stored import current

_EXAMPLES = 10


def write_report(run: Run) -> str:
    """Writes the page, and its figures beside it. Returns the page's path."""
    results = run.storage.read_json(RESULTS)
    if results is None or results["fingerprint"] != run.fingerprint():
        state = (
            "has no results yet"
            if results is None
            else "has grown or been graded since it was trained"
        )
        raise InputError(f"{run.storage.path} {state}. Run `jaxsep train` on it first.")
    own, by_task = list(overview.sections(results)), studies.sections(current(run, results["tap"]))
    drawings = write_figures(run.storage, [*own, *by_task])
    order = np.argsort(results["tested_logits"]["slt"], kind="stable")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxsep.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("page.html").render(
        manifest=run.manifest,
        results=results,
        summary=table.summary(results),
        overview=own,
        studies=by_task,
        figures={name: base64.b64encode(svg).decode() for name, svg in drawings.items()},
        most_trusted=[_example(run.rows[index]) for index in order[:_EXAMPLES]],
        least_trusted=[_example(run.rows[index]) for index in order[::-1][:_EXAMPLES]],
        example_prompt=run.rows[0].prompt,
    )
    run.storage.write("report.html", page)
    return str(run.storage.path / "report.html")


def _example(row: Row) -> dict[str, Any]:
    clusters = collections.defaultdict(list)
    for cluster, sample in zip(row.cluster_ids, row.samples, strict=True):
        clusters[cluster].append(sample)
    largest_first = sorted(clusters.values(), key=len, reverse=True)
    return {"row": row, "clusters": [(len(c), list(dict.fromkeys(c))) for c in largest_first]}
