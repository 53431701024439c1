"""A file's text, read in pieces, so that what is wrong is refused before the rest is read."""

import io
import os
import re
from typing import BinaryIO

from jaxsep.data.limits import check_file, check_line
from jaxsep.errors import InputError

_PIECE = 2**20  # characters; a line that lies inside one is within the limit


def decoded(name: str, file: BinaryIO, may_be_one_line: bool) -> str:
    """Returns a file's text, with every kind of line end as a newline."""
    check_file(os.fstat(file.fileno()).st_size, name)
    pieces: list[str] = []
    size, line, length = 0, 1, 0  # bytes so far; the current line, and its characters so far
    # Bytes that are not UTF-8 become surrogates, so that the refusal can name their line.
    with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as stream:
        while piece := stream.read(_PIECE):
            _check_characters(name, piece, line)
            size += len(piece.encode())
            check_file(size, name)  # neither a pipe nor gzip tells its size
            length += len(piece.partition("\n")[0])
            if not may_be_one_line:
                check_line(length, f"{name}, line {line}")
            if ends := piece.count("\n"):
                line, length = line + ends, len(piece.rpartition("\n")[2])
            pieces.append(piece)
    return _unfenced("".join(pieces))


def _check_characters(name: str, piece: str, line: int) -> None:
    if (not piece.isascii() or "\0" in piece) and (bad := re.search("[\0\udc80-\udcff]", piece)):
        line += piece.count("\n", 0, bad.start())
        cause = "holds NUL bytes, so it is" if bad[0] == "\0" else "is"
        raise InputError(f"{name}, line {line} {cause} not UTF-8 text. Save it as UTF-8.")


def _unfenced(text: str) -> str:
    """What was copied from a chat may still be in its Markdown fence."""
    if (opening := re.match(r"```\w*(?=\n)", text)) and text.rstrip().endswith("\n```"):
        return text[opening.end() : text.rindex("```")]  # lines keep their numbers
    return text
