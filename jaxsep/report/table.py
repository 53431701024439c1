"""Records as tables: cells for the page, and text for a terminal."""

from collections.abc import Sequence
from typing import Any

from jaxsep.estimators.table import ESTIMATORS
from jaxsep.inert import printable
from jaxsep.report.names import SAMPLING, is_built_in, shown

Records = Sequence[dict[str, Any]]
Table = list[list[str]]  # the header first


def select(records: Records, **wanted: Any) -> Records:
    return [x for x in records if all(x[field] == value for field, value in wanted.items())]


def distinct(records: Records, field: str) -> list[Any]:
    """In the order that they come, but with the mean over tasks last."""
    return sorted(dict.fromkeys(x[field] for x in records), key=lambda value: value is None)


def cell(record: dict[str, Any] | None) -> str:
    if record and "layers" in record:
        return ", ".join(map(str, record["layers"]))
    if not record or record["value"] is None:
        return "n/a"
    digits = 3 if abs(record["value"]) < 10 else 1
    cases = f", n = {record['cases']}" if "cases" in record else ""
    return "{value:z.{0}f} ({low:z.{0}f} to {high:z.{0}f})".format(digits, **record) + cases


def pivot(records: Records, rows: Sequence[str], column: str | None) -> Table:
    """A line for each value of the fields `rows`, and a column for each of `column`."""
    found = {(tuple(x[f] for f in rows), x[column] if column else None): x for x in records}
    columns = distinct(records, column) if column else [None]
    header = [shown(column, value) for value in columns] if column else ["Value"]
    return [
        [*(field.capitalize() for field in rows), *header],
        *(
            [
                *map(shown, rows, key, strict=True),
                *(cell(found.get((key, value))) for value in columns),
            ]
            for key in dict.fromkeys(key for key, _ in found)
        ),
    ]


def methods(results: dict[str, Any], metrics: Sequence[str] = ("auroc",)) -> Table:
    records = [x for x in results["methods"] if x["metric"] in metrics]
    column = "target" if len(metrics) == 1 else "metric"
    needs = ["Needs", *map(_needs, distinct(records, "method"))]
    lines = zip(pivot(records, ["method"], column), needs, strict=True)
    return [[name, need, *cells] for (name, *cells), need in lines]


def _needs(method: str) -> str:
    """Returns what a method takes besides the answer. That is not known of a user's own score."""
    work = ESTIMATORS[method].work if method in ESTIMATORS else []
    listed = ["samples"] * (method in SAMPLING) + work
    return ", ".join(listed) or ("nothing more" if is_built_in(method) else "")


def summary(results: dict[str, Any]) -> str:
    rows, graded, wrong = results["rows"], results["graded"], results["wrong"]
    among = "" if graded == rows else f" of the {graded:,} that are graded"
    share = f", {1 - wrong / graded:.0%}{among} answered correctly" if graded else ""
    sentences = [f"{rows:,} questions{share}."]
    if found := results.get("sentences"):
        sentences.append(_of_sentences(found))
    if count := results.get("ungraded"):
        unread = (
            "the judge gave no readable verdict"
            if results["judge"]
            else "long answers need --judge"
        )
        sentences.append(f"{count:,} with a reference are ungraded: {unread}.")
    elif not (graded or found):
        sentences.append("None has a reference answer, so none is known to be wrong.")
    if graded and wrong in (0, graded):
        verdict = "wrong" if wrong else "right"
        sentences.append(f"With every answer {verdict}, AUROC for wrong answers is undefined.")
    if count := results.get("unclustered"):
        sentences.append(
            f"{count:,} more are left out: the judge or the endpoint gave no usable reply."
        )
    if count := results.get("detector", {}).get("samples_drawn"):
        sentences.append(f"The detector stops after {count:.1f} samples on average.")
    if count := results.get("left_out"):
        sentences.append(f"{count:,} more are left out, since they have no semantic entropy.")
    return " ".join(sentences)


def _of_sentences(counts: dict[str, int]) -> str:
    claims, by_people = counts["claims"], counts["by_people"]
    sources = ["people's spans"] * bool(by_people) + ["the evidence"] * (by_people < claims)
    share, source = counts["unsupported"] / claims, " or ".join(sources)
    return f"Of {claims:,} sentences with a claim, {share:.0%} are unsupported, by {source}."


def aligned(table: Table) -> str:
    table = [list(map(printable, cells)) for cells in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in table
    )


def title(results: dict[str, Any]) -> str:
    how = f", by {results['folds']}-fold cross-validation" if "folds" in results else ""
    return f"AUROC (95% interval){how}:"


def as_text(results: dict[str, Any]) -> str:
    return "\n".join([summary(results), title(results), "", aligned(methods(results))])
