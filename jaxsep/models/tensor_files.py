"""The tensors in a checkpoint's files, of which any block can be read without the rest."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from jaxsep.errors import InputError
from jaxsep.models import torch_files

Block = tuple[slice, ...]
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype | None  # None unless it is a floating type that weights can have
    read: Callable[[Block], np.ndarray]


def list_tensors(files: Iterable[Path]) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for path in files:
        tensors |= _safetensors(path) if path.suffix == ".safetensors" else _torch_tensors(path)
    return tensors


def _safetensors(path: Path) -> dict[str, StoredTensor]:
    def read(name: str, block: Block) -> np.ndarray:
        # Opened for each read: pages of a file that stays mapped count as the process's memory.
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_slice(name)[block]

    tensors = {}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118 (not a dict)
                view = file.get_slice(name)
                dtype = np.dtype(_FLOATS[view.get_dtype()]) if view.get_dtype() in _FLOATS else None
                tensors[name] = StoredTensor(
                    tuple(view.get_shape()), dtype, functools.partial(read, name)
                )
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or incomplete: {error}.") from error
    return tensors


def _torch_tensors(path: Path) -> dict[str, StoredTensor]:
    return {
        name: StoredTensor(
            view.shape, view.dtype if view.dtype in _FLOATS.values() else None, view.read
        )
        for name, view in torch_files.list_views(path).items()
    }
