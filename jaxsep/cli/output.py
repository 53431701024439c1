"""Where a long job's records go: to standard output, or to a file from which it can go on."""

import contextlib
import json
import os
import zlib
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
    if not settings.get("model_url"):
        settings.pop("model_url", None)
    if "detector" in settings:  # what counts is its weights, which the units hold
        del settings["detector"], settings["model"]
    keys = [digest(settings, repr(unit)).hex()[:16] for unit in units]
    path = Path(values.out).expanduser().resolve()
    if path.is_dir() or (values.report and path == Path(values.report).expanduser().resolve()):
        raise InputError(f"Expected a file of its own as --out; got {values.out}.")
    with _progress_of(path) as progress:
        done = _resume(path, progress, keys)
        with path.open("rb") as earlier:
            yield from map(json.loads, earlier)
        with path.open("ab") as out, progress.open("a") as log:
            for key, records in zip(keys[done:], work(done) if keys[done:] else (), strict=True):
                lines = "".join(f"{json_line(record)}\n" for record in records).encode()
                print(key, len(lines), zlib.crc32(lines), file=log, flush=True)
                out.write(lines)  # after its entry, so that a stop leaves no unexplained bytes
                out.flush()
                yield from records


@contextlib.contextmanager
def _progress_of(path: Path) -> Iterator[Path]:
    """Yields the hidden file that lists the finished units, each with its length and checksum."""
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
    entries = [(key, int(length), int(checksum)) for key, length, checksum in map(str.split, lines)]
    progress.touch()
    path.touch()
    done, end, is_cut = 0, 0, False
    with path.open("rb") as file:
        for _, length, checksum in entries:
            if zlib.crc32(content := file.read(length)) != checksum:
                is_cut = done == len(entries) - 1 and len(content) < length
                break
            done, end = done + 1, end + length
    if path.stat().st_size > end and not is_cut:
        raise InputError(f"{path} has changed since jaxsep wrote it. Choose a new file.")
    if [key for key, _, _ in entries[:done]] != keys[:done]:
        raise InputError(
            f"{path} holds results for other input or flags. Repeat them, or choose a new file."
        )
    os.truncate(path, end)
    os.truncate(progress, sum(len(line) + 1 for line in lines[:done]))
    if done:
        tell(f"{done} are already in {path}; {len(keys) - done} to go.")
    return done
