"""Running studies, and their tables in a run folder."""

from collections.abc import Iterable

from jaxsep import hosts
from jaxsep.inert import as_csv
from jaxsep.runs.folder import Run
from jaxsep.studies import ablations, detection, in_distribution
from jaxsep.studies.bench import Bench, Tables

# Those that need nothing but the run.
STUDIES = {
    "accuracy": in_distribution.accuracy,
    "layers": in_distribution.layers,
    "bands": in_distribution.bands,
    "detection": detection.detection,
    "taps": ablations.taps,
    "splits": ablations.splits,
}


def study(bench: Bench, names: Iterable[str] = STUDIES) -> Tables:
    tables: Tables = {}
    for name in names:
        tables |= store(bench, STUDIES[name](bench))
    return tables


def store(bench: Bench, tables: Tables) -> Tables:
    """Each table that has records, as JSON and CSV."""
    tables = {name: records for name, records in tables.items() if records}
    about = {"fingerprint": bench.run.fingerprint(), "tap": bench.tap}
    for name, records in tables.items() if hosts.is_first() else ():
        bench.run.storage.write(f"studies/{name}.csv", as_csv(records))
        bench.run.storage.write_json(f"studies/{name}.json", about | {"records": records})
    return tables


def current(run: Run, tap: str) -> Tables:
    """The stored tables that still describe the run."""
    files = [file for file in run.storage.list("studies") if file.endswith(".json")]
    stored = {
        file.removesuffix(".json"): run.storage.read_json(f"studies/{file}") for file in files
    }
    wanted = run.fingerprint(), tap
    with run.storage.damage_reported("studies"):
        return {
            n: x["records"] for n, x in stored.items() if (x["fingerprint"], x["tap"]) == wanted
        }
