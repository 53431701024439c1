"""Limits on input. They lie far above real use, and stop a wrong file from exhausting memory."""

from jaxsep.errors import InputError

MAX_FILE = 4 * 2**30  # bytes of a text file
MAX_LINE = 64 * 2**20  # characters of a line, or of a table's row
MAX_TEXT = 1_000_000  # characters of a question, a context, an answer or a sample


def check_text(text: str, where: str, what: str) -> None:
    if len(text) > MAX_TEXT:
        raise InputError(
            f"{where}: the {what} has {len(text):,} characters, "
            f"more than the limit of {MAX_TEXT:,}."
        )


def check_line(length: int, where: str) -> None:
    if length > MAX_LINE:
        raise InputError(f"{where} is longer than the limit of {MAX_LINE:,} characters.")


def check_file(size: int, where: str) -> None:
    if size > MAX_FILE:
        raise InputError(
            f"{where} is larger than the limit of {MAX_FILE / 2**30:g} GiB for a text file. "
            "Split it, or save it as Parquet."
        )
