"""Flags that have no effect beside the others that were given."""

from collections.abc import Iterable, Iterator

from absl import flags

from jaxsep.cli.process import tell
from jaxsep.data.readers import DEMO

_COLUMNS = ("question_column", "answer_column", "context_column", "id_column")


def note_unused(values: flags.FlagValues, names: Iterable[str], reason: str) -> None:
    """Says in one line that those of these flags that were given do nothing, and why."""
    if given := [f"--{name}" for name in names if name in values and values[name].present]:
        tell(f"{', '.join(given)} {'have' if given[1:] else 'has'} no effect {reason}.")


def note_all_unused(values: flags.FlagValues) -> None:
    for names, reason in _conditions(values):
        note_unused(values, names, reason)


def _conditions(values: flags.FlagValues) -> Iterator[tuple[tuple[str, ...], str]]:
    def value(name: str) -> object:
        return values[name].value if name in values else None

    def lacks(name: str) -> bool:
        return name in values and value(name) is None

    if not (value("nli_url") or value("judge_url") or value("model_url")):
        yield ("concurrency",), "without an endpoint's address"
    if lacks("max_error"):
        yield ("confidence",), "without --max_error"
    if lacks("detector"):
        yield ("model", "mesh"), "without --detector"
    if lacks("cascade") and not value("model_url"):
        yield ("nli", "nli_url"), "without --cascade"
    for form in filter(value, ("long_form", "free_form")):
        yield ("own_demonstrations",), f"with --{form}, which has no demonstrations"
    if value("written_column"):
        drawing = "num_samples", "temperature", "top_k", "top_p", "stop", "fast", "clustering"
        yield drawing, "with --written_column, since nothing is generated"
    if value("data") == [DEMO]:
        yield _COLUMNS, "on the demo's questions"
    if value("nli_url") and not (value("model") or value("detector")):
        yield ("dtype",), "on an endpoint"
