"""Answer questions, sample, cluster, and store it all with the activations.

The same command again goes on where it stopped, and a larger --limit extends the run.
"""

import math
from typing import Any

from absl import flags

import jaxsep
from jaxsep.cli.flags import (
    KEPT_RULE,
    define_clustering,
    define_data,
    define_dtype,
    define_hosts,
    define_judge,
    define_model_url,
    define_nli,
    define_required,
    define_scores,
    define_written,
    expect,
    keywords_of,
    tasks_of,
)
from jaxsep.data.questions import Task
from jaxsep.data.readers import DEMO
from jaxsep.defaults import DEMO_NLI, MODEL, NLI, THINKING_TOKENS
from jaxsep.resources import Resources
from jaxsep.runs.manifest import Settings
lazy from jaxsep.runs.folder import Run
lazy from jaxsep.runs.options import LabelOptions

PROMPT = ("long_form", "free_form", "system", "instruction", "demonstrations", "stop")
_RANGE = r" *\d{1,4}(-\d{1,4})? *"


def define_flags(values: flags.FlagValues) -> None:
    default = Settings()
    define_required(values, "out", "The run folder, local or gs://.")
    define_data(values, DEMO)
    about = f"The language model: a hub name, a folder or a gs:// path. By default {MODEL}."
    flags.DEFINE_string("model", None, about, values)
    define_model_url(values)
    define_nli(values, f"{NLI}, and for the demo {DEMO_NLI}")
    define_clustering(values, None)
    about = "How answers are graded. 'values' is jaxsep.is_correct; 'f1' is the papers' token F1."
    flags.DEFINE_enum("grader", None, ["values", "f1"], about + KEPT_RULE, values)
    define_judge(values)
    about = "Put each question's context in its prompt. By default only in a run by sentence."
    flags.DEFINE_boolean("context", None, about, values)
    about = "Label each sentence, for a detector that gives each a risk. By default in free form."
    flags.DEFINE_boolean("by_sentence", None, about, values)
    define_written(values)
    about = "Take the demonstrations from each data set's own rows, which are then not labelled."
    flags.DEFINE_boolean("own_demonstrations", False, about, values)
    about = "Take answers with no word in common to differ, unread. Some entropies come out higher."
    flags.DEFINE_boolean("fast", False, about, values)
    define_scores(values, "the latter")
    flags.DEFINE_boolean("p_true", False, "Add p_true to the scores.", values)
    about = "Take this many questions of each shuffled data set. By default all."
    flags.DEFINE_integer("limit", None, about, 1, flag_values=values)
    define_sampling(values)
    define_dtype(values)
    about = "Put the prompt through the model's chat template. By default in long and free form, "
    about += "and for a reasoning model."
    flags.DEFINE_boolean("chat_template", None, about, values)
    about = "The activations to keep: any of hidden, residual and mlp."
    flags.DEFINE_list("taps", ",".join(default.taps), about, values)
    flags.register_validator("taps", bool, "name a tap", values)
    about = "The layers to keep, such as 0,16,28-32. 0 is the embedding. "
    about += "By default all, or four in a run by sentence."
    flags.DEFINE_string("layers", None, about, values)
    expect(values, "layers", f"{_RANGE}(,{_RANGE})*", "0,16,28-32")

    define_mesh(values)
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


def define_sampling(values: flags.FlagValues) -> None:
    default = Settings()
    about = "Decides all that is random."
    flags.DEFINE_integer("seed", default.seed, about, flag_values=values)
    about = "Samples a question, besides its greedy answer."
    flags.DEFINE_integer("num_samples", default.num_samples, about, 2, 100, values)
    about = "The most tokens in an answer. By default 50, 100 in long form and 1024 in free form."
    flags.DEFINE_integer("max_new_tokens", None, about, 1, flag_values=values)
    flags.DEFINE_float("temperature", default.temperature, "Of the samples.", flag_values=values)
    flags.register_validator(
        "temperature", lambda t: 0 < t < math.inf, "it must be above 0 and finite", values
    )
    about = "Sample among this many likeliest tokens; 0 is all."
    flags.DEFINE_integer("top_k", default.top_k, about, 0, flag_values=values)
    about = "Then among the fewest that hold this much probability."
    flags.DEFINE_float("top_p", default.top_p, about, 0, 1, values)
    about = (
        f"The most tokens that a reasoning model thinks for first. By default {THINKING_TOKENS}."
    )
    flags.DEFINE_integer("max_thinking_tokens", None, about, 1, flag_values=values)
    about = "Switch the chat template's thinking on or off. By default the template decides."
    flags.DEFINE_boolean("thinking", None, about, values)
    _define_prompt(values)


def _define_prompt(values: flags.FlagValues) -> None:
    about = "Ask for a whole sentence, without demonstrations."
    flags.DEFINE_boolean("long_form", False, about, values)
    about = "Give the question or messages as they are, and let the answer run to its end token."
    flags.DEFINE_boolean("free_form", False, about, values)
    flags.DEFINE_string("system", None, "A system message for every prompt.", values)
    about = "The line before the first question, in place of the built-in one."
    flags.DEFINE_string("instruction", None, about, values)
    about = "A file of questions with answers to show first, in place of the built-in ones. "
    flags.DEFINE_string("demonstrations", None, about + "An empty name shows none.", values)
    about = "A text that ends an answer, in place of the usual ones. Repeat it for several. "
    flags.DEFINE_multi_string("stop", None, about + r"\n is a line break.", values)


def define_mesh(values: flags.FlagValues) -> None:
    about = "DATAxMODEL, such as 4x2. By default chosen to fit the model."
    flags.DEFINE_string("mesh", None, about, values)
    expect(values, "mesh", r"[1-9]\d*[xX][1-9]\d*", "4x2")


def keywords(values: flags.FlagValues) -> dict[str, Any]:
    """Returns the flags as the keywords of `jaxsep.label`."""
    given = keywords_of(values, LabelOptions.model_fields)
    if stop := given.get("stop"):
        given["stop"] = [x.replace(r"\n", "\n").replace(r"\t", "\t") for x in stop]
    return given


def mesh_of(values: flags.FlagValues) -> tuple[int, int] | None:
    return LabelOptions.of(mesh=values.mesh).mesh


def label_tasks(values: flags.FlagValues, tasks: list[Task], **changes: Any) -> Run:
    """`changes` replace flags."""
    return jaxsep.label(tasks, **{"out": values.out} | keywords(values) | changes)


def main(values: flags.FlagValues) -> None:
    label_tasks(values, tasks_of(values))
