"""Flags that several commands share."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from absl import flags

import jaxsep
from jaxsep.data import hub
from jaxsep.data.questions import Task
from jaxsep.data.readers import Columns, read_tasks
from jaxsep.defaults import NLI, THRESHOLD
from jaxsep.errors import InputError
from jaxsep.estimators.table import ESTIMATORS
lazy from jaxsep.sampling.endpoint import endpoint_or
lazy from jaxsep.semantics.judges import LoadedJudge
lazy from jaxsep.semantics.verdicts import LlmJudge

KEPT_RULE = " By default 'values', or the rule that the run began with."


def expect(values: flags.FlagValues, name: str, pattern: str, example: str) -> None:
    def is_valid(text: str | None) -> bool:
        return text is None or bool(re.fullmatch(pattern, text))

    flags.register_validator(name, is_valid, f"expected something like {example}", values)


def define_required(values: flags.FlagValues, name: str, about: str) -> None:
    flags.DEFINE_string(name, None, f"{about} Required.", values)
    flags.register_validator(name, bool, "it is required", values)


def define_run(values: flags.FlagValues) -> None:
    define_required(values, "run", "The run folder.")


class _GrowingList(flags.Flag):
    """A list that each repetition of its flag adds to."""

    def parse(self, argument: Any) -> None:
        before: Any = self.value if self.present else []
        super().parse(argument)
        self.value = [*before, *(self.value or ())]


def _growing_list(name: str, default: str | None, about: str) -> flags.Flag:
    return _GrowingList(flags.ListParser(), flags.CsvListSerializer(","), name, default, about)


def keywords_of(values: flags.FlagValues, names: Iterable[str]) -> dict[str, Any]:
    """Returns the values of those of these flags that the command has."""
    return {name: values[name].value for name in names if name in values}


def define_data(values: flags.FlagValues, default: str | None) -> None:
    about = (
        "Data sets, separated by commas or in several flags. Each is a file (JSON Lines, JSON, "
        "CSV, TSV, Parquet, a workbook, or text with a question a line), '-' for standard input, "
        f"one of {', '.join(hub.KNOWN)}, any "
        "OWNER/NAME[:CONFIGURATION][@SPLIT] on the hub, or 'demo', the 300 built-in, model-written "
        "questions. NAME= before one names it."
    )
    flags.DEFINE_flag(_growing_list("data", default, about), values)
    flags.register_validator("data", lambda files: files and all(files), "name a file", values)
    for column in dataclasses.fields(Columns):
        define_column(values, column.name)


def define_sources(values: flags.FlagValues, about: str) -> None:
    flags.DEFINE_multi_string("data", None, f"{about} Repeat it for several. Required.", values)
    flags.register_validator("data", lambda files: files and all(files), "it is required", values)


def define_threshold(values: flags.FlagValues) -> None:
    flags.DEFINE_float(
        "threshold", THRESHOLD, "The risk above which an answer is flagged.", 0, 1, values
    )


def define_column(values: flags.FlagValues, name: str) -> None:
    about = f"The field that holds the {name}, if it has another name. A dot reaches inside one."
    flags.DEFINE_string(f"{name}_column", None, about, values)


def define_written(values: flags.FlagValues) -> None:
    about = (
        "The field with answers from elsewhere, which are read in place of generating. Without "
        "their sources as a context, a small model cannot tell whether they are true."
    )
    flags.DEFINE_string("written_column", None, about, values)


def columns_of(values: flags.FlagValues) -> Columns:
    return Columns(*(getattr(values, f"{x.name}_column") for x in dataclasses.fields(Columns)))


def tasks_of(values: flags.FlagValues, with_labels: bool = True) -> list[Task]:
    written = values.written_column if "written_column" in values else None
    return read_tasks(values.data, columns_of(values), written, with_labels)


def define_model_url(values: flags.FlagValues) -> None:
    about = "An OpenAI-compatible address that serves the language model. Prompts are sent there."
    flags.DEFINE_string("model_url", None, about, values)


def define_nli(values: flags.FlagValues, default: str = NLI) -> None:
    about = (
        f"What decides entailment: an NLI model, or a language model to ask. By default {default}."
    )
    flags.DEFINE_string("nli", None, about, values)
    about = "An OpenAI-compatible address, such as https://api.openai.com/v1, that serves --nli."
    flags.DEFINE_string("nli_url", None, about, values)
    define_concurrency(values)


def define_clustering(values: flags.FlagValues, default: str | None = "values") -> None:
    about = (
        "Which answers mean the same. 'values' compares final answers, with numbers, units, dates "
        "and options as values. 'entailment' is the papers' rule: two-way entailment alone."
    )
    about += "" if default else KEPT_RULE
    flags.DEFINE_enum("clustering", default, ["values", "entailment"], about, values)


def define_scores(values: flags.FlagValues, default: str) -> None:
    about = (
        f"The estimators: any of {', '.join(ESTIMATORS)}. 'all' is all that the input allows, and "
        f"'default' those that take no more model work. By default {default}."
    )
    flags.DEFINE_flag(_growing_list("scores", None, about), values)


def define_judge(values: flags.FlagValues) -> None:
    about = "A language model that grades the answers, in place of the built-in grader."
    flags.DEFINE_string("judge", None, about, values)
    flags.DEFINE_string(
        "judge_url", None, "An OpenAI-compatible address that serves --judge.", values
    )


def define_concurrency(values: flags.FlagValues) -> None:
    about = "Requests at once to an endpoint."
    flags.DEFINE_integer("concurrency", 8, about, 1, 512, values)


def loaded_judge(values: flags.FlagValues, name: str = "nli") -> LoadedJudge:
    """From the flags of `define_nli` and `define_dtype`."""
    model, url = getattr(values, name), getattr(values, f"{name}_url")
    endpoint_or(name, model, url, values.concurrency)  # checks them
    options = {"dtype": values.dtype, "device_memory": device_memory_of(values)}
    return jaxsep.load_judge(model or NLI, url=url, concurrency=values.concurrency, **options)


def device_memory_of(values: flags.FlagValues) -> int | None:
    """In bytes, where the command has that flag."""
    gibibytes = values.device_memory if "device_memory" in values else None
    return int(gibibytes * 2**30) if gibibytes else None


def loaded_llm(values: flags.FlagValues) -> LlmJudge:
    """From the flags of `define_judge`."""
    if not isinstance(judge := loaded_judge(values, "judge"), LlmJudge):
        raise InputError(f"Expected a language model as --judge; got {values.judge}.")
    return judge


def define_dtype(
    values: flags.FlagValues, default: str = "bfloat16 on accelerators and float32 on a CPU"
) -> None:
    about = f"By default {default}."
    flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], about, values)


def define_hosts(values: flags.FlagValues) -> None:
    about = "Run on many hosts, found automatically on a TPU pod and under Slurm or Open MPI."
    flags.DEFINE_boolean("distributed", False, about, values)
    about = "Run on many hosts, of which host 0 listens at this address:port."
    flags.DEFINE_string("coordinator", None, about, values)
    expect(values, "coordinator", r".+:\d+", "first-host:1234")
    flags.DEFINE_integer("num_hosts", None, "With --coordinator: how many.", 1, flag_values=values)
    flags.DEFINE_integer(
        "host_id", None, "With --coordinator: this one, from 0.", 0, flag_values=values
    )
