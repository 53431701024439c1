"""Reading `pytorch_model.bin`, in which the first DeBERTa models are published, as plain data.

Such a file describes its tensors in a pickle. That is never unpickled: its opcodes are parsed into
dicts, lists and numbers, and what would be a call is kept as a record of one. Nothing that the file
names is imported or run.
"""

import pickletools
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from jaxsep.errors import InputError

_DTYPES = {
    "torch DoubleStorage": np.dtype("<f8"),
    "torch FloatStorage": np.dtype("<f4"),
    "torch HalfStorage": np.dtype("<f2"),
    "torch BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "torch LongStorage": np.dtype("<i8"),
    "torch IntStorage": np.dtype("<i4"),
    "torch CharStorage": np.dtype("i1"),
    "torch ByteStorage": np.dtype("u1"),
    "torch BoolStorage": np.dtype("?"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("GLOBAL", "BINUNICODE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT")


class View(NamedTuple):
    """Where a tensor lies in its file. The offset and the strides are in bytes."""

    path: Path
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def mapped(self) -> np.ndarray:
        return np.ndarray(
            self.shape, self.dtype, np.memmap(self.path, mode="r"), self.offset, self.strides
        )

    def read(self, block: tuple[slice, ...]) -> np.ndarray:
        return np.array(self.mapped()[block])


class _Call(dict):
    """A call that is not made. A dict, since an OrderedDict is a call that then gets items."""

    def __init__(self, function: str, arguments: tuple):
        self.function, self.arguments = function, arguments


def list_views(path: Path) -> dict[str, View]:
    try:
        with path.open("rb") as file:
            contents, starts = _zipped(file) if zipfile.is_zipfile(path) else _unzipped(file)
        views = {}
        for name, call in _tensor_calls(contents).items():
            (_, kind, key, *_), offset, shape, strides, *_ = call.arguments
            size = _DTYPES[kind].itemsize
            in_bytes = tuple(stride * size for stride in strides)
            views[name] = View(path, _DTYPES[kind], starts[key] + offset * size, shape, in_bytes)
            views[name].mapped()  # NumPy checks that it lies within the file
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        struct.error,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} is damaged, or is not a plain PyTorch state dict: {error}."
        ) from error
    return views


def _tensor_calls(contents: Mapping[str, Any]) -> dict[str, _Call]:
    return {
        name: value
        for name, value in contents.items()
        if isinstance(value, _Call) and value.function == "torch._utils _rebuild_tensor_v2"
    }


def _zipped(file: IO[bytes]) -> tuple[Any, dict[str, int]]:
    """Since PyTorch 1.6: the pickle, and where each storage starts, in an uncompressed zip."""
    contents, starts = None, {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            *_, folder, name = member.filename.split("/")
            if name == "data.pkl":
                contents = _parse(archive.open(member))
            elif folder == "data" and member.compress_type == zipfile.ZIP_STORED:
                file.seek(member.header_offset + 26)  # the lengths of the header's last two fields
                starts[name] = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return contents, starts


def _unzipped(file: IO[bytes]) -> tuple[Any, dict[str, int]]:
    """Before that: five pickles, then each storage as its length and its values."""
    _magic, _version, _system, contents, keys = (_parse(file) for _ in range(5))
    kinds = {
        call.arguments[0][2]: call.arguments[0][1] for call in _tensor_calls(contents).values()
    }
    starts = {}
    for key in keys:
        (count,) = struct.unpack("<q", file.read(8))
        starts[key] = file.tell()
        file.seek(count * _DTYPES[kinds[key]].itemsize, 1)
    return contents, starts


def _parse(file: IO[bytes]) -> Any:
    """One pickle of protocol 2, as PyTorch writes them. A global becomes the string of its name."""
    stack: list[Any] = []
    marks: list[int] = []
    memo = {}

    def take(start: int) -> list[Any]:
        taken, stack[start:] = stack[start:], []
        return taken

    for opcode, argument, _ in pickletools.genops(file):
        match opcode.name:
            case "PROTO" | "BINPERSID" | "STOP":
                pass
            case name if name in _LITERALS:
                stack.append(argument)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "EMPTY_DICT" | "EMPTY_LIST" as name:
                stack.append({} if name == "EMPTY_DICT" else [])
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" as name:
                stack.append(tuple(take(marks.pop() if name == "TUPLE" else -int(name[-1]))))
            case "APPEND" | "APPENDS" as name:
                items = take(marks.pop() if name == "APPENDS" else -1)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS" as name:
                items = take(marks.pop() if name == "SETITEMS" else -2)
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "REDUCE" | "NEWOBJ":
                stack.append(_Call(*take(-2)))
            case "BUILD":
                stack.pop()
            case name:
                raise ValueError(f"it uses the pickle opcode {name}")
    return stack.pop()
