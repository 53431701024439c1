"""How far the language model that graded a run can be trusted, beside an NLI model."""

import sys
from typing import Any

from absl import flags

from experiments.studies.launcher import Launcher
from jaxsep.cli.flags import define_dtype, define_nli, loaded_judge, loaded_llm
from jaxsep.cli.main import launch


def define_flags(values: flags.FlagValues) -> None:
    define_nli(values)
    define_dtype(values)
    flags.DEFINE_string("judge", None, "The language model to check. Required.", values)
    flags.register_validator("judge", bool, "it is required", values)
    flags.DEFINE_string("judge_url", None, "An OpenAI-compatible address that serves it.", values)
    flags.DEFINE_integer("checked", 30, "How many questions to check it on.", 2, None, values)


def tables(bench: Any, values: flags.FlagValues) -> dict:
    from jaxsep.studies.agreement import agreement

    return agreement(bench.run, loaded_llm(values), loaded_judge(values), values.checked)


if __name__ == "__main__":
    launcher = Launcher(__doc__, tables, define_flags)
    launch("python -m experiments.studies.agreement", launcher, sys.argv[1:])
