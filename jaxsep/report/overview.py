"""How a run's own results are shown."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from jaxsep.report import charts, table
from jaxsep.report.sections import Section

_PROBES = (
    " The entropy probes are the paper's: TBG reads the prompt's last token and SLT the answer's. "
    "Only the accuracy probe learns from references."
)


def sections(results: dict[str, Any]) -> Iterator[Section]:
    aurocs = table.select(results["methods"], metric="auroc")
    defined = [record for record in aurocs if record["value"] is not None]
    targets, folds = table.distinct(defined, "target"), results["folds"]
    yield Section(
        "methods",
        "The detector beside other scores",
        "AUROC with its 95% bootstrap interval: 0.5 is chance and 1 is perfect. Hollow marks need "
        f"samples. In {folds}-fold cross-validation, each question is scored by a detector or "
        "probe that was fitted without it." + _PROBES * ("bands" in results),
        partial(charts.intervals, defined, "target") if defined else None,
        table.methods(results),
    )
    if "wrong" in targets:
        yield Section(
            "abstention",
            "Rejecting the least trusted answers",
            "AURAC is the accuracy of the answers kept, averaged over every number kept. PRR "
            "rescales it so that chance is 0 and a perfect order 1.",
            table=table.methods(results, ("aurac", "prr")),
        )
    if "bands" not in results:
        return
    bands = {at: found["final"] for at, found in results["bands"].items()}
    curves = [
        {"target": target, "position": at, "layer": layer, "value": x, "marked": layer in bands[at]}
        for target in targets
        for at, found in results["by_layer"].items()
        for layer, x in zip(results["layers"], found[target], strict=True)
    ]
    yield Section(
        "layers",
        "AUROC by layer",
        f"One entropy probe a layer, trained on {folds - 2} folds and scored on the other 2. Dots "
        "mark the best band.",
        partial(charts.lines, curves, ("target",), "position") if curves else None,
    )
