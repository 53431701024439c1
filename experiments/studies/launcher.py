"""What the launchers of single studies share."""

import sys
from collections.abc import Callable

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_hosts, define_run
from jaxsep.cli.main import launch
from jaxsep.cli.process import print_records


class Launcher:
    """Runs `tables(bench, flags)` on a stored run, and stores the tables with their figures."""

    def __init__(
        self,
        about: str,
        tables: Callable[..., dict],
        define_more: Callable[[flags.FlagValues], None] = lambda _: None,
    ):
        self.__doc__, self._tables, self._define_more = about, tables, define_more

    def define_flags(self, values: flags.FlagValues) -> None:
        define_run(values)
        flags.DEFINE_string("tap", None, "By default the run's first.", values)
        self._define_more(values)
        define_hosts(values)

    def main(self, values: flags.FlagValues) -> None:
        from jaxsep import hosts
        from jaxsep.report import sections, studies
        from jaxsep.studies.bench import Bench
        from jaxsep.studies.stored import store

        bench = Bench(jaxsep.open_run(values.run), values.tap)
        if not (tables := store(bench, self._tables(bench, values))):
            raise jaxsep.InputError(f"{values.run} does not hold what this study needs.")
        if hosts.is_first():
            shown = studies.sections(tables)
            sections.write_figures(bench.run.storage, shown)
            if not sys.stdout.isatty():
                print_records({"table": name, **x} for name in tables for x in tables[name])
            print(sections.as_text(shown), file=sys.stderr)
            print(f"Tables and figures: {bench.run.storage.path}", file=sys.stderr)


def launch_study(name: str, about: str | None) -> None:
    """For a study that needs nothing but the run."""

    def tables(bench: object, _: flags.FlagValues) -> dict:
        from jaxsep.studies.stored import STUDIES

        return STUDIES[name](bench)  # type: ignore[arg-type]

    launch(f"python -m experiments.studies.{name}", Launcher(str(about), tables), sys.argv[1:])
