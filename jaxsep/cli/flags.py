"""Flags that several commands share."""

import re

from absl import flags


def expect(values: flags.FlagValues, name: str, pattern: str, example: str) -> None:
    def is_valid(text: str | None) -> bool:
        return text is None or bool(re.fullmatch(pattern, text))

    flags.register_validator(name, is_valid, f"expected something like {example}", values)


def define_required(values: flags.FlagValues, name: str, about: str) -> None:
    flags.DEFINE_string(name, None, f"{about} Required.", values)
    flags.register_validator(name, bool, "it is required", values)


def define_run(values: flags.FlagValues) -> None:
    define_required(values, "run", "The run folder.")


def define_data(values: flags.FlagValues, default: str | None) -> None:
    about = (
        "Question files, separated by commas: JSON Lines, or plain text with a question a line. "
        "'demo' is the 300 built-in, model-written questions."
    )
    flags.DEFINE_list("data", default, about, values)
    flags.register_validator("data", lambda files: files and all(files), "name a file", values)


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
