"""Picks the command, parses its flags, and turns errors into one line."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

import jaxsep
from jaxsep.cli import (
    ask,
    calibrate,
    check,
    convert,
    dialogue,
    entropy,
    export,
    label,
    process,
    questions,
    report,
    run,
    score,
    serve,
    train,
)
from jaxsep.cli.unused import note_all_unused
from jaxsep.errors import InputError
from jaxsep.inert import printable

COMMANDS = {
    m.__name__.split(".")[-1]: m
    for m in (
        run,
        label,
        train,
        report,
        score,
        ask,
        calibrate,
        export,
        questions,
        entropy,
        check,
        dialogue,
        serve,
        convert,
    )
}
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in _HELP:
        return print(_overview())
    if name == "--version":
        return print(jaxsep.__version__)
    if (command := COMMANDS.get(name)) is None:
        _fail(f"There is no command {name!r}. The commands are {', '.join(COMMANDS)}.", 2)
    launch(f"jaxsep {name}", command, arguments)


def launch(name: str, command: Any, arguments: Sequence[str]) -> None:
    """Runs a command: a module or object with `define_flags`, `main` and a docstring."""
    values = flags.FlagValues()
    values.set_gnu_getopt()  # flags may follow words
    command.define_flags(values)
    if _HELP & set(arguments):
        return print(_command_help(name, command, values))
    try:
        words = values([name, *arguments])[1:]
        if words and not getattr(command, "TAKES_WORDS", False):
            raise flags.Error(f"Expected only flags; got {words[0]!r}")
    except flags.Error as error:
        _fail(f"{str(error).rstrip('.')}. See `{name} --help`.", 2)
    try:
        process.set_up()
        note_all_unused(values)
        if "dtype" in values:  # so it runs a model
            process.import_transformers_alone()
        if "distributed" in values:
            process.join_hosts(values)
        with process.termination_as_interrupt():
            command.main(values, *words)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (InputError, OSError, UnicodeError) as error:
        _fail(str(error), 1)
    except KeyboardInterrupt as interrupt:
        resumes = "save_every" in values or ("report" in values and bool(values.out))
        advice = " The same command goes on from here." * resumes
        _fail(f"Interrupted.{advice}", 128 + process.signal_of(interrupt))


def _overview() -> str:
    lines = [f"  {name:<10} {str(m.__doc__).splitlines()[0]}" for name, m in COMMANDS.items()]
    usage = "Usage: jaxsep COMMAND [flags]. `jaxsep COMMAND --help` lists a command's flags."
    return "\n".join([str(jaxsep.__doc__), "", usage, "", *lines])


def _command_help(name: str, command: Any, values: flags.FlagValues) -> str:
    lines = [f"Usage: {name} [flags]", "", str(command.__doc__).strip(), ""]
    for flag in (values[key] for key in values):
        default = "" if flag.default is None or flag.boolean else f"={flag.default_unparsed}"
        lines += [f"  --{flag.name}{default}"]
        lines += [flags.text_wrap(flag.help, 88, " " * 6)]
    return "\n".join([*lines, "  --flagfile", "      A file of flags, one a line."])


def _fail(message: str, status: int) -> NoReturn:
    print(f"jaxsep: {' '.join(printable(message).split())}", file=sys.stderr)
    process.leave(status)
