"""jaxsep's side of the accelerator benchmark. Prints one JSON object."""

import json
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

from experiments.benchmarks import shapes, synthetic
from jaxsep.models import sharding, weights
from jaxsep.models.deberta import Deberta
from jaxsep.models.decoder import Decoder
from jaxsep.models.layers import resolve_dtype
from jaxsep.runs import planning
from jaxsep.runs.manifest import Resources
from jaxsep.sampling import engine
from jaxsep.sampling.packing import Prompt
from jaxsep.sampling.stopping import StopTable
from jaxsep.semantics.clustering import cluster
from jaxsep.semantics.entailment import NliJudge, batch_tokens_within
from jaxsep.semantics.judges import nli_bytes

_SIZE = flags.DEFINE_enum("size", "7b", list(shapes.SIZES), "The models' shapes.")
_QUESTIONS = flags.DEFINE_integer("questions", 4096, "How many to label.", 1)


def _randomised(model: weights.Model, dtype: jnp.dtype, place: weights.Placement) -> weights.Model:
    keys, values = jax.random.key(0), {}
    for index, (name, like) in enumerate(weights.shapes(model, dtype, place).items()):
        mean = float("norm" in name and name.endswith("weight"))
        noise = jax.random.normal(jax.random.fold_in(keys, index), like.shape, dtype)
        values[name] = jax.device_put(mean + 0.02 * noise, like.sharding)
    return weights.with_weights(model, values)


def main(_: list[str]) -> None:
    (config, nli_config), dtype = shapes.SIZES[_SIZE.value], resolve_dtype(None)
    tokens = synthetic.prompts(_QUESTIONS.value, config.vocabulary)
    prompts = [Prompt(prompt, np.array([0, n], np.uint32)) for n, prompt in enumerate(tokens)]
    decoder, nli, decoding = Decoder(config), Deberta(nli_config), shapes.labelling(config)

    def judge_bytes(dtype: jnp.dtype, _: int, allowance: int) -> int:
        return nli_bytes(nli, dtype, allowance)

    plan = planning.plan(_SIZE.value, decoder, dtype, [prompts], decoding, Resources(), judge_bytes)
    decoder = _randomised(decoder, dtype, sharding.for_decoder(config, plan.team.devices))
    nli = _randomised(nli, dtype, sharding.a_copy_each(plan.team.devices))
    nli_judge = NliJudge(
        nli, synthetic.Tokenizer(), batch_tokens_within(nli_config, plan.judge_memory)
    )
    stops = synthetic.stopping_tokens(config.vocabulary)
    transitions = np.where(stops, -2, np.arange(1, len(stops) + 1)[:, None]).astype(np.int32)
    stop = StopTable(jnp.asarray(transitions), jnp.ones(config.vocabulary, jnp.int32))

    def answered() -> Iterator[tuple[int, str, list[str]]]:
        for index, found in engine.generate(decoder, prompts, stop, decoding, plan.decoding_memory):
            lengths = found.lengths[1:].tolist()
            yield int(found.drawn.sum()), *synthetic.texts(index, len(tokens[index]), lengths)

    seconds = []
    for _attempt in ("compiling", "timed"):
        judge, start = synthetic.PlantedJudge(nli_judge), time.perf_counter()
        drawn = sum(count for count, _ids in cluster(judge, answered()))
        seconds.append(time.perf_counter() - start)
    device = f"{jax.device_count()} x {jax.devices()[0].device_kind}, {dtype.name}"
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    timing = {"first": seconds[0], "seconds": seconds[1], "peak": peak}
    print(json.dumps({"device": device, "tokens": drawn, "pairs": judge.pairs, **timing}))


if __name__ == "__main__":
    app.run(main)
