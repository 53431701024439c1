"""Records from a file or from standard input. The extension names the format."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from jaxsep.data.delimited import read_delimited
from jaxsep.data.json_files import read_json
from jaxsep.data.parquet import read_parquet
from jaxsep.data.records import Record, is_empty
from jaxsep.data.text import decoded
from jaxsep.data.workbooks import read_workbook
from jaxsep.errors import InputError

STDIN = "-"
_JSON, _TABLES, _PLAIN = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv"), (".txt", "")
_BINARY = (".parquet", ".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*_JSON, *_TABLES, ".txt", *_BINARY, ".gz")
_SIGNATURES = {  # how a format's files start, for input whose name does not tell
    ".parquet": rb"PAR1",
    ".xlsx": rb"PK\x03\x04",
    ".gz": rb"\x1f\x8b",
    ".pdf": rb"%PDF-",
    ".rtf": rb"\{\\rtf",
    ".xml": rb"<\?xml",
    ".html": rb"(?i)\s*<(!doctype |html)",
}
# Any line that opens an object counts, so that records under a title never become questions.
_IS_JSON = re.compile(r'\A\s*[\[{][\s\[{]*"[^"\n]*"\s*[:,\]]|^[ \t]*\{"', re.MULTILINE)


def read_file(source: str | Path, *keys: str, suffix: str | None = None) -> Iterator[Record]:
    """Yields the records of a file, without the empty ones.

    Args:
        source: A path, or "-" for standard input.
        keys: Fields, one of which every record has. They mark a table's header, and the first
            is the field that a bare line of text fills.
        suffix: The format, if the file's name does not give it.
    """
    name, is_stdin = label(source), source == STDIN
    try:
        with open(sys.stdin.fileno() if is_stdin else source, "rb", closefd=not is_stdin) as file:
            for record in _records(name, file, suffix or _suffix(name), keys):
                if not all(map(is_empty, record.fields.values())):
                    yield record
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a sound gzip file: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error


def label(source: str | Path) -> str:
    """What messages call a source."""
    return "stdin" if source == STDIN else str(source)


def without_gz(name: str) -> str:
    return re.sub(r"(?i)\.gz$", "", name)


def _suffix(name: str) -> str:
    """The extension, in lower case. The end of "quiz.2024" or of "Dr. No" is none."""
    return suffix if re.fullmatch(r"\.[a-z]\w*", suffix := Path(name).suffix.lower()) else ""


def _records(
    name: str, file: io.BufferedReader, suffix: str, keys: Sequence[str]
) -> Iterator[Record]:
    if (start := file.peek(64)).startswith(b"version https://git-lfs."):
        raise InputError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if suffix in _PLAIN:
        suffix = next((x for x, mark in _SIGNATURES.items() if re.match(mark, start)), suffix)
    stream: BinaryIO = file
    if suffix == ".gz":
        stream, suffix = cast(BinaryIO, gzip.open(file)), _suffix(without_gz(name))  # noqa: SIM115
    if suffix in _BINARY:
        if stream is not file or not file.seekable():
            raise InputError(f"{name}: {suffix} is not read packed or piped. Give the file itself.")
        if suffix == ".parquet":
            return read_parquet(name, file)
        return read_workbook(name, file, keys, has_merged_cells=suffix != ".ods")
    if suffix not in (*_JSON, *_TABLES, *_PLAIN):
        raise InputError(
            f"{name}: {suffix} files are not read. Save it as .jsonl, .json, .csv, .tsv, .xlsx, "
            ".parquet, or .txt with a question a line. If it is one of those, rename it."
        )
    text = decoded(name, stream, may_be_one_line=suffix == ".json")
    if suffix in _JSON or (suffix in _PLAIN and _IS_JSON.search(text)):
        return read_json(name, text, keys)
    return read_delimited(name, text, keys, is_table=suffix in _TABLES)
