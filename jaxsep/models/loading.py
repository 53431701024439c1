"""Reading a model's weights from published files or from Orbax, and converting them to Orbax."""

import os
from typing import Any

import jax
from flax import nnx
from jax.typing import DTypeLike

from jaxsep.errors import InputError
from jaxsep.models import weights
from jaxsep.models.checkpoint import CONVERSION, CONVERSION_VERSION, Checkpoint
from jaxsep.models.tensor_files import list_tensors
from jaxsep.storage import Storage

_ORBAX_FOLDER = "weights"
_BYTES_AT_ONCE = 2 << 30
_CHUNK_BYTES = 4 << 20  # small enough that any shard of any mesh is a set of nearly whole chunks


def load(
    model: weights.Model,
    table: weights.WeightTable,
    checkpoint: Checkpoint,
    dtype: DTypeLike,
    place: weights.Placement | None,
) -> weights.Model:
    """With `place`, each host reads only its own shards. Without, all go to the default device."""
    targets = weights.shapes(model, dtype, place)
    if checkpoint.conversion:
        from orbax.checkpoint import v1 as ocp  # slow to import, and seldom needed

        storage = Storage(checkpoint.name)
        with storage.damage_reported(_ORBAX_FOLDER):
            values: Any = ocp.load(storage.path / _ORBAX_FOLDER, targets if place else None)
        if not place:  # read on the host: Orbax would tie arrays to a device, away from `pmap`
            values = {name: jax.device_put(values.pop(name).astype(dtype)) for name in targets}
    else:
        located = weights.locate(model, list_tensors(checkpoint.weight_files()), table)
        values = {name: weights.read(located[name], target) for name, target in targets.items()}
    return weights.with_weights(model, values)


def convert(
    model: nnx.Module,
    table: weights.WeightTable,
    checkpoint: Checkpoint,
    out: str | os.PathLike[str],
) -> None:
    """Writes the weights to Orbax unchanged, a few at a time, beside the config and tokenizer."""
    from orbax.checkpoint import v1 as ocp
    from tqdm import tqdm

    storage = Storage(out)
    if checkpoint.conversion:
        raise InputError(f"{checkpoint.name} is already converted.")
    if not storage.is_empty():
        raise InputError(f"{storage.path} is not empty. Choose a new folder.")
    located = weights.locate(model, list_tensors(checkpoint.weight_files()), table)
    context = ocp.Context()
    context.array.saving.storage_options.chunk_byte_size = _CHUNK_BYTES
    with context:
        batch, size = {}, 0
        for count, (name, tensor) in enumerate(
            tqdm(located.items(), "Converting", unit="weight"), 1
        ):
            batch[name] = tensor.read(tuple(map(slice, tensor.shape)))
            size += batch[name].nbytes
            if size >= _BYTES_AT_ONCE or count == len(located):
                ocp.partial.save(storage.path / _ORBAX_FOLDER, batch)
                batch, size = {}, 0
        ocp.partial.finalize(storage.path / _ORBAX_FOLDER)
    for path in checkpoint.small_files():
        storage.write(path.name, path.read_bytes())
    about = {"source": checkpoint.name, "revision": checkpoint.revision, "weights": list(located)}
    storage.write_json(CONVERSION, {"format_version": CONVERSION_VERSION, **about})  # commits it
