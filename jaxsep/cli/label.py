"""Answer questions, sample, cluster, and store it all with the activations.

The same command again goes on where it stopped, and a larger --limit extends the run.
"""

from typing import TYPE_CHECKING

from absl import flags

from jaxsep.cli.flags import define_data, require
from jaxsep.data.questions import Task
from jaxsep.data.readers import DEMO, read_tasks
from jaxsep.runs.manifest import Settings

if TYPE_CHECKING:
    from jaxsep.runs.folder import Run

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
NLI, DEMO_NLI = "cross-encoder/nli-deberta-v3-base", "cross-encoder/nli-deberta-v3-small"


def define_flags(values: flags.FlagValues) -> None:
    default = Settings()
    flags.DEFINE_string("out", None, "The run folder. Required.", values)
    require(values, "out")
    define_data(values, DEMO)
    flags.DEFINE_string("model", MODEL, "The language model: a hub name or a folder.", values)
    about = f"The entailment model. By default {NLI}, and for the demo {DEMO_NLI}."
    flags.DEFINE_string("nli", None, about, values)
    about = "Take this many questions of each shuffled data set. By default all."
    flags.DEFINE_integer("limit", None, about, 1, flag_values=values)
    about = "Decides the shuffle and the samples."
    flags.DEFINE_integer("seed", default.seed, about, flag_values=values)
    about = "Samples a question, besides its greedy answer."
    flags.DEFINE_integer("num_samples", default.num_samples, about, 2, 100, values)
    about = "The most tokens in an answer."
    flags.DEFINE_integer("max_new_tokens", default.max_new_tokens, about, 1, flag_values=values)
    flags.DEFINE_float("temperature", default.temperature, "Of the samples.", flag_values=values)
    flags.register_validator("temperature", lambda t: t > 0, "it must be above 0", values)
    about = "Sample among this many likeliest tokens; 0 is all."
    flags.DEFINE_integer("top_k", default.top_k, about, 0, flag_values=values)
    about = "Then among the fewest that hold this much probability."
    flags.DEFINE_float("top_p", default.top_p, about, 0, 1, values)
    about = "By default bfloat16 on accelerators and float32 on a CPU."
    flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], about, values)


def label_tasks(values: flags.FlagValues, tasks: list[Task]) -> "Run":
    from jaxsep.runs.label import label

    named = ("seed", "num_samples", "max_new_tokens", "temperature", "top_k", "top_p", "dtype")
    settings = Settings(**{name: values[name].value for name in named})
    nli = values.nli or (DEMO_NLI if values.data == [DEMO] else NLI)
    return label(values.out, values.model, nli, tasks, settings, values.limit)


def main(values: flags.FlagValues) -> None:
    label_tasks(values, read_tasks(values.data))
