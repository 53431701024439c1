"""Filling a model's weights from a checkpoint, as a table of names directs."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import nnx
from jaxtyping import Int

from jaxsep.errors import InputError

Model = TypeVar("Model", bound=nnx.Module)
_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")


@dataclasses.dataclass(frozen=True)
class Fused:
    """Some rows of a stored tensor that holds several weights."""

    name: str
    rows: Int[np.ndarray, " rows"]
    total_rows: int


# Our name of a module or weight -> the checkpoint's. `{}` stands for the layer's number.
WeightTable = Mapping[str, str | Fused]


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    """A tensor on disk, of which any block can be read without the rest."""

    path: Path
    name: str
    shape: tuple[int, ...]

    def __getitem__(self, block: tuple[slice, ...]) -> np.ndarray:
        # Opened for each read: pages of a file that stays mapped count as the process's memory.
        with safetensors.safe_open(self.path, "numpy") as file:
            return file.get_slice(self.name)[block]


def list_tensors(files: Iterable[Path]) -> dict[str, StoredTensor]:
    tensors = {}
    for path in files:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    view = file.get_slice(name)
                    if name.endswith("weight") and view.get_dtype() not in _FLOAT_TYPES:
                        raise InputError(
                            f"{path} is quantised ({name} is {view.get_dtype()}), "
                            "which is not supported. Use the model's original weights."
                        )
                    tensors[name] = StoredTensor(path, name, tuple(view.get_shape()))
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged or incomplete: {error}.") from error
    return tensors


def fill(
    model: Model,
    tensors: Mapping[str, StoredTensor],
    table: WeightTable,
    dtype: jnp.dtype,
    unused: str,
) -> Model:
    """Reads every weight of `model`. Stored tensors must be used, or match the pattern `unused`."""
    weights = {".".join(map(str, path)): w for path, w in nnx.to_flat_state(nnx.state(model))}
    sources = {name: _source(name, w.shape, table) for name, w in weights.items()}
    problems = []
    for name, source in sources.items():
        expected = (source.total_rows, *weights[name].shape[1:])
        if source.name not in tensors:
            problems.append(f"{source.name} is missing")
        elif (found := tensors[source.name].shape) != expected:
            problems.append(f"{source.name} has shape {found}, not {expected}")
    extra = set(tensors) - {source.name for source in sources.values()}
    problems += [f"{name} is not expected" for name in sorted(extra) if not re.search(unused, name)]
    if problems:
        more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise InputError(f"The weights do not fit the config: {'; '.join(problems[:5])}{more}.")

    def load(path: tuple[Any, ...], weight: nnx.Param) -> nnx.Param:
        source = sources[".".join(map(str, path))]
        read = functools.partial(_read_block, tensors[source.name], source.rows, dtype)
        return weight.replace(jnp.asarray(read((slice(None),) * len(weight.shape))))

    structure, state = nnx.split(model)
    return nnx.merge(structure, nnx.map_state(load, state))


def _source(name: str, shape: tuple[int, ...], table: WeightTable) -> Fused:
    layer = re.findall(r"\d+", name)
    pattern = re.sub(r"\d+", "{}", name)
    module, _, leaf = pattern.rpartition(".")
    entry, suffix = (table[pattern], "") if pattern in table else (table[module], f".{leaf}")
    if isinstance(entry, str):
        entry = Fused(entry, np.arange(shape[0]), shape[0])
    return dataclasses.replace(entry, name=entry.name.format(*layer) + suffix)


def _read_block(
    tensor: StoredTensor, rows: Int[np.ndarray, " rows"], dtype: jnp.dtype, block: tuple[slice, ...]
) -> np.ndarray:
    rows = rows[block[0]]
    values = tensor[(slice(int(rows[0]), int(rows[-1]) + 1), *block[1:])]
    if len(values) != len(rows):
        values = values[rows - rows[0]]
    return values.astype(dtype, copy=False)
