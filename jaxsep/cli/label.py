"""Answer questions, sample, cluster, and store it all with the activations.

The same command again goes on where it stopped, and a larger --limit extends the run.
"""

import math
from typing import TYPE_CHECKING

from absl import flags

from jaxsep.cli.flags import define_data, define_hosts, define_required, expect
from jaxsep.data.questions import Task
from jaxsep.data.readers import DEMO, read_tasks
from jaxsep.runs.manifest import Resources, Settings

if TYPE_CHECKING:
    from jaxsep.runs.folder import Run

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
NLI, DEMO_NLI = "cross-encoder/nli-deberta-v3-base", "cross-encoder/nli-deberta-v3-small"
_RANGE = r" *\d{1,4}(-\d{1,4})? *"


def define_flags(values: flags.FlagValues) -> None:
    default = Settings()
    define_required(values, "out", "The run folder, local or gs://.")
    define_data(values, DEMO)
    flags.DEFINE_string(
        "model", MODEL, "The language model: a hub name, a folder or a gs:// path.", values
    )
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
    flags.register_validator(
        "temperature", lambda t: 0 < t < math.inf, "it must be above 0 and finite", values
    )
    about = "Sample among this many likeliest tokens; 0 is all."
    flags.DEFINE_integer("top_k", default.top_k, about, 0, flag_values=values)
    about = "Then among the fewest that hold this much probability."
    flags.DEFINE_float("top_p", default.top_p, about, 0, 1, values)
    about = "By default bfloat16 on accelerators and float32 on a CPU."
    flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], about, values)
    about = "Put the prompt through the model's chat template."
    flags.DEFINE_boolean("chat_template", False, about, values)
    about = "The activations to keep: any of hidden, residual and mlp."
    flags.DEFINE_list("taps", ",".join(default.taps), about, values)
    flags.register_validator("taps", bool, "name a tap", values)
    about = "The layers to keep, such as 0,16,28-32. 0 is the embedding. By default all."
    flags.DEFINE_string("layers", None, about, values)
    expect(values, "layers", f"{_RANGE}(,{_RANGE})*", "0,16,28-32")

    about = "DATAxMODEL, such as 4x2. By default all devices, as data-parallel as fits."
    flags.DEFINE_string("mesh", None, about, values)
    expect(values, "mesh", r"[1-9]\d*[xX][1-9]\d*", "4x2")
    about = "GiB to plan for on each device. By default what the devices report."
    flags.DEFINE_float("device_memory", None, about, flag_values=values)
    flags.register_validator(
        "device_memory",
        lambda x: x is None or 0 < x < 1024,
        "it must be between 0 and 1024",
        values,
    )
    about = "Seconds between writes of finished rows."
    flags.DEFINE_float("save_every", Resources().save_every, about, 0, flag_values=values)
    define_hosts(values)


def _layers(text: str) -> tuple[int, ...]:
    ends = ([int(end) for end in part.split("-")] for part in text.split(","))
    return tuple(layer for span in ends for layer in range(min(span), max(span) + 1))


def label_tasks(values: flags.FlagValues, tasks: list[Task]) -> "Run":
    from jaxsep.runs.label import label

    named = ("seed", "num_samples", "max_new_tokens", "temperature", "top_k", "top_p", "dtype")
    settings = Settings(
        taps=tuple(values.taps),
        layers=_layers(values.layers) if values.layers else None,
        **{name: getattr(values, name) for name in named},
    )
    data, _, model = (values.mesh or "").lower().partition("x")
    resources = Resources(
        mesh=(int(data), int(model)) if values.mesh else None,
        device_memory=int(values.device_memory * 2**30) if values.device_memory else None,
        save_every=values.save_every,
    )
    nli = values.nli or (DEMO_NLI if values.data == [DEMO] else NLI)
    options = {"limit": values.limit, "chat": values.chat_template, "resources": resources}
    return label(values.out, values.model, nli, tasks, settings, **options)


def main(values: flags.FlagValues) -> None:
    label_tasks(values, read_tasks(values.data))
