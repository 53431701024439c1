"""Where a long job's records go: to standard output, or to a file from which it can go on."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from absl import flags

from jaxsep.cli.process import json_line, print_records, tell
from jaxsep.data.questions import digest
from jaxsep.errors import InputError

Records = list[dict[str, Any]]
_NO_PART_IN_RESULTS = ("data", "out", "report", "concurrency", "mesh")


def define_outputs(values: flags.FlagValues) -> None:
    about = "Write the records to this file. The same command again goes on where it stopped."
    flags.DEFINE_string("out", None, about, values)
    flags.DEFINE_string(
        "report", None, "Also write the riskiest answers to this HTML page.", values
    )


def written_records(
    values: flags.FlagValues, units: Sequence[Any], work: Callable[[int], Iterator[Records]]
) -> Iterator[dict[str, Any]]:
    """Writes the records of each unit of input as they come, and yields all, the earlier ones too.

    `work(start)` yields the records of each unit from that one on, if any is left.
    """
    if not values.out:
        for records in work(0):
            print_records(records)
            yield from records
        return
    settings = {name: values[name].value for name in values if name not in _NO_PART_IN_RESULTS}
    keys = [digest(settings, repr(unit)).hex()[:16] for unit in units]
    path = Path(values.out).expanduser()
    with _progress_of(path) as progress:
        done = _resume(path, progress, keys)
        with path.open("rb") as earlier:
            yield from map(json.loads, earlier)
        with path.open("ab") as out, progress.open("a") as log:
            for key, records in zip(keys[done:], work(done) if keys[done:] else (), strict=True):
                out.write("".join(f"{json_line(record)}\n" for record in records).encode())
                out.flush()
                print(key, out.tell(), file=log, flush=True)  # after the records, which it commits
                yield from records


@contextlib.contextmanager
def _progress_of(path: Path) -> Iterator[Path]:
    """Yields the hidden file that lists the finished units, each with the length of the output."""
    progress = path.with_name(f".{path.name}.progress")
    if path.exists() and not progress.exists() and (not path.is_file() or path.stat().st_size):
        raise InputError(f"{path} exists, and is not from this command. Choose a new file.")
    try:
        with filelock.FileLock(progress.with_suffix(".lock"), blocking=False):
            yield progress
    except filelock.Timeout:
        raise InputError(f"Another jaxsep is writing to {path}. Let it end, or stop it.") from None


def _resume(path: Path, progress: Path, keys: list[str]) -> int:
    """Returns how many units are done, and drops what a stop left half written."""
    logged = progress.read_text() if progress.exists() and path.exists() else ""
    lines = logged.split("\n")[:-1]  # a last line without its end was cut
    done = [(key, int(length)) for key, length in map(str.split, lines)]
    if [key for key, _ in done] != keys[: len(done)]:
        raise InputError(
            f"{path} holds results for other input or flags. Repeat them, or choose a new file."
        )
    progress.touch()
    path.touch()
    done = list(itertools.takewhile(lambda unit: unit[1] <= path.stat().st_size, done))
    os.truncate(path, done[-1][1] if done else 0)
    os.truncate(progress, sum(len(line) + 1 for line in lines[: len(done)]))
    if done:
        tell(f"{len(done)} are already in {path}; {len(keys) - len(done)} to go.")
    return len(done)
