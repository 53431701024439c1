"""Flags that several commands share."""

from absl import flags


def require(values: flags.FlagValues, name: str) -> None:
    flags.register_validator(name, bool, "it is required", values)


def define_run(values: flags.FlagValues) -> None:
    flags.DEFINE_string("run", None, "The run folder. Required.", values)
    require(values, "run")


def define_data(values: flags.FlagValues, default: str | None) -> None:
    about = (
        "Question files, separated by commas: JSON Lines, or plain text with a question a line. "
        "'demo' is the 300 built-in, model-written questions."
    )
    flags.DEFINE_list("data", default, about, values)
    require(values, "data")
