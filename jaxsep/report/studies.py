"""How each study's tables are shown."""

from collections.abc import Iterator, Mapping
from functools import partial

from jaxsep.report import charts
from jaxsep.report.names import shown
from jaxsep.report.sections import Section
from jaxsep.report.table import Records, distinct, pivot, select

_Tables = Mapping[str, Records]
_PROTOCOLS = {
    "in_distribution": "Probes are cross-validated within each task.",
    "each_other_task": "The mean over probes that were each trained on one of the other tasks.",
    "other_tasks_pooled": "One probe, trained on all the other tasks together.",
}


def sections(tables: _Tables) -> list[Section]:
    """For the studies that are among `tables`."""
    parts = {
        "accuracy": _accuracy,
        "detection": _detection,
        "layers": _layers,
        "bands": _bands,
        "context": _context,
        "taps": _taps,
        "splits": _splits,
        "objective": _objective,
        "agreement": _agreement,
    }
    return [section for name, part in parts.items() if name in tables for section in part(tables)]


def _accuracy(tables: _Tables) -> Iterator[Section]:
    table = pivot(tables["accuracy"], ["measure"], "task")
    yield Section("accuracy", "The tasks", "Means over each task's questions.", table=table)


def _detection(tables: _Tables) -> Iterator[Section]:
    records = tables["detection"]
    for protocol in distinct(records, "protocol"):
        own = select(records, protocol=protocol, metric="auroc")
        trained = [x for x in own if "probe" in x["method"] or "detector" in x["method"]]
        yield Section(
            f"detection_{protocol}",
            f"Wrong answers: {shown('protocol', protocol).lower()}",
            f"AUROC. {_PROTOCOLS[protocol]} Hollow marks need samples.",
            partial(charts.intervals, own, "task"),
            pivot(own if protocol == "in_distribution" else trained, ["method"], "task"),
        )
    overall = distinct(records, "task")[-1]
    where = "as a mean over tasks" if overall is None else f"on {overall}"
    for name, what in (("detector_differences", "detector"), ("differences", "SLT entropy probe")):
        yield Section(
            name,
            f"The {what} minus each other method",
            f"Paired differences in AUROC for wrong answers, {where}.",
            table=pivot(select(tables[name], task=overall, metric="auroc"), ["method"], "protocol"),
        )
    yield Section(
        "rejection",
        "AUROC, AURAC and PRR by method",
        f"Each metric for wrong answers, in distribution, {where}.",
        table=pivot(
            select(records, task=overall, protocol="in_distribution"), ["method"], "metric"
        ),
    )
    yield Section(
        "generalisation_layers",
        "Wrong answers, by layer and by what a probe was trained on",
        "One probe a layer, at SLT.",
        partial(charts.lines, tables["generalisation_layers"], ("protocol", "task"), "probe"),
    )


def _layers(tables: _Tables) -> Iterator[Section]:
    records = tables["layers"]
    entropy = select(records, probe="probe", target="high_entropy")
    yield Section(
        "entropy_layers",
        "Predicting semantic entropy",
        "The curves are one probe a layer. The table is AUROC for high entropy: on the best band, "
        "and averaged over thirds of the layers at SLT.",
        partial(charts.lines, entropy, ("position",), "task"),
        pivot(tables["fidelity"], ["measure"], "task"),
    )
    if wrong := [x for x in select(records, target="wrong") if x["value"] is not None]:
        draw = partial(charts.lines, wrong, ("probe", "position"), "task")
        yield Section("correctness_layers", "Predicting wrong answers", "One probe a layer.", draw)
    if correctness := select(records, probe="accuracy_probe", target="wrong"):
        own_targets = select([*entropy, *correctness], position="slt")
        yield Section(
            "own_target_layers",
            "Is entropy easier to predict than correctness?",
            "Each probe, at SLT, on the target that it was trained for.",
            partial(charts.lines, own_targets, ("task",), "probe"),
        )


def _bands(tables: _Tables) -> Iterator[Section]:
    note = "The adjacent layers with the best validation AUROC for each probe's own target."
    yield Section("bands", "Layer bands", note, table=pivot(tables["bands"], ["method"], "task"))


def _context(tables: _Tables) -> Iterator[Section]:
    labels = {"y_label": "Share of questions", "x_label": shown("measure", "probability_high")}
    histogram = tables["context_histogram"]
    yield Section(
        "context",
        "Adding context",
        "The same questions with their passages in the prompt. The probe never saw a passage.",
        partial(charts.lines, histogram, ("task",), "condition", "probability", **labels),
        pivot(tables["context"], ["task", "measure"], "condition"),
    )


def _taps(tables: _Tables) -> Iterator[Section]:
    yield Section(
        "taps",
        "Hidden states, the residual stream and the MLP",
        "AUROC for high entropy at SLT: by layer, and in the table on each tap's best band.",
        partial(charts.lines, tables["tap_layers"], ("task",), "tap"),
        pivot(tables["taps"], ["measure"], "task"),
    )


def _splits(tables: _Tables) -> Iterator[Section]:
    yield Section(
        "splits",
        "Turning entropy into labels",
        "AUROC for wrong answers at SLT: by layer, and in the table on each split's best band.",
        partial(charts.lines, tables["split_layers"], ("task",), "split"),
        pivot(tables["splits"], ["measure"], "task"),
    )


def _objective(tables: _Tables) -> Iterator[Section]:
    records = [record | {"panel": "objective"} for record in tables["objective"]]
    yield Section(
        "objective",
        "What the best split minimises",
        "The mean squared distance of entropies to the mean of their side.",
        partial(charts.lines, records, ("panel",), "task", "threshold", "Mean squared error"),
    )


def _agreement(tables: _Tables) -> Iterator[Section]:
    note = "Shares of the cases, except for kappa. The controls' truth is known by construction."
    table = pivot(tables["agreement"], ["measure"], None)
    yield Section("agreement", "How far the judge can be trusted", note, table=table)
