"""What each device holds and exchanges when a large model runs, according to the compiler.

    JAX_NUM_CPU_DEVICES=8 python -m experiments.benchmarks.footprint

The engine's programs are compiled from abstract weights, with an accelerator's batch sizes.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

from experiments.benchmarks import shapes, synthetic
from jaxsep import hosts
from jaxsep.models import lanes, memory, sharding, weights
from jaxsep.models.decoder import Decoder, DecoderConfig
from jaxsep.sampling.capacity import Capacity, Workload
from jaxsep.sampling.packing import Packer, Prompt
from jaxsep.sampling.programs import Programs
from jaxsep.sampling.stopping import end_token_table

_COLLECTIVE = re.compile(
    r" = (.*?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
)


def trace_programs(
    config: DecoderConfig, dtype: jnp.dtype, mesh_shape: tuple[int, int]
) -> tuple[dict[str, Any], Workload, Capacity]:
    """The programs that labelling spends its time in, traced on abstract arguments."""
    devices = hosts.grid(*mesh_shape)
    mesh, model = sharding.decoder_mesh(config, devices), Decoder(config)
    model = weights.with_weights(
        model, weights.shapes(model, dtype, sharding.for_decoder(config, devices))
    )
    decoding, stop = shapes.labelling(config), lanes.to_all(mesh, end_token_table(config))
    work = Workload(
        config, decoding, 4096, synthetic.PREFIX_TOKENS, 32, dtype.itemsize, mesh_shape[1], "gpu"
    )
    capacity = Capacity.plan(work)
    programs = Programs(mesh, decoding, capacity)
    prompt = Prompt(synthetic.prompts(1, config.vocabulary)[0], np.zeros(2, np.uint32))
    first = Packer([prompt], [0], work.prefix, decoding.max_new_tokens, capacity).take([0])
    admission = lanes.to_lanes(mesh, [first] * mesh_shape[0])

    def results(program: Callable[..., Any], *arguments: Any) -> Any:
        found = jax.eval_shape(program, *arguments)
        return jax.tree.map(
            lambda x, at: x.update(sharding=at), found, lanes.shardings(mesh, found)
        )

    prefix = results(programs.no_prefix, model)
    reading = results(programs.read, model, admission.pack, prefix)
    state = results(programs.start, (model, stop), admission, prefix)
    traced = {
        "read": programs.read.trace(model, admission.pack, prefix),
        "admit": programs.admit.trace(stop, state, admission, reading),
        "advance": programs.advance[capacity.width].trace((model, stop), state),
    }
    return traced, work, capacity


def exchanged(compiled: Any) -> set[tuple[str, tuple[int, ...]]]:
    """The kind of each exchange between devices, and the shape that it leaves on one."""
    return {
        (kind, tuple(int(size) for size in re.findall(r"\d+", shape)))
        for results, kind in _COLLECTIVE.findall(compiled.as_text())
        for shape in re.findall(r"\[[\d,]*\]", results)
    }


def main(_: list[str]) -> None:
    config, dtype = shapes.SIZES[flags.FLAGS.size][0], jnp.dtype(flags.FLAGS.dtype)
    traced, work, capacity = trace_programs(config, dtype, (1, jax.device_count()))
    print("| Program | Arguments, GiB | New results, GiB | Temporaries, GiB | Exchanges |")
    print("|---|---|---|---|---|")
    for name, program in traced.items():
        compiled = program.lower().compile()
        used = compiled.memory_analysis()
        new = used.output_size_in_bytes - used.alias_size_in_bytes
        sizes = (
            f"{size / 2**30:.2f}"
            for size in (used.argument_size_in_bytes, new, used.temp_size_in_bytes)
        )
        moved = sorted(exchanged(compiled), key=lambda entry: -math.prod(entry[1]))
        listed = ", ".join(f"{kind} {list(shape)}" for kind, shape in moved) or "none"
        print(f"| `{name}` | {' | '.join(sizes)} | {listed} |")
    stored = memory.weight_bytes(Decoder(config), dtype, work.model_devices) / 2**30
    print(f"\nPlanned: {stored:.2f} GiB of weights, {capacity.bytes(work) / 2**30:.2f} more.")
    print(capacity)


if __name__ == "__main__":
    flags.DEFINE_enum("size", "70b", list(shapes.SIZES), "The model's shapes.")
    flags.DEFINE_enum("dtype", "bfloat16", ["bfloat16", "float32"], "Of weights and cache.")
    app.run(main)
