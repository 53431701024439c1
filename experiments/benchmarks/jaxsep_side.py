"""jaxsep's side of the comparisons that go through Python. Each runs in a process of its own."""

import dataclasses
import itertools
import statistics
from typing import Any

import jax
import numpy as np

import jaxsep
from experiments.benchmarks import arrays, chats
from jaxsep.data.prompts import as_messages
from jaxsep.data.readers import read_tasks
from jaxsep.probes.logistic import fit_logistic
from jaxsep.runs.folder import MANIFEST
from jaxsep.runs.labeller import Labeller
from jaxsep.runs.manifest import Settings
from jaxsep.storage import Storage
from third_party.driving import serve, timed


def peak() -> float:
    """The best rate of float32 matrix products, in JAX or NumPy, in operations a second."""
    x = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    on_device, square = jax.device_put(x), jax.jit(lambda x: x @ x)
    products = [lambda: square(on_device).block_until_ready(), lambda: x @ x]
    return 2 * len(x) ** 3 / min(timed(product)[0] for product in products for _ in range(30))


def _labeller(model: str, layers: Any, **settings: Any) -> Labeller:
    loaded = jaxsep.LanguageModel(model, "float32", layers=layers)
    loaded.load()
    return Labeller(loaded, Settings(**settings))


def generation(model: str, data: str, count: int) -> dict[str, Any]:
    """Labelling without entailment. Compiled programs are read from the cache as it goes."""
    labeller = _labeller(model, layers=None)
    jobs = labeller.jobs(read_tasks([data])[0], labeller.settings.prompt, count, ())
    return {"seconds": timed(list, labeller.answered(jobs))[0] / count}


def chat(model: str, work: list[int]) -> dict[str, Any]:
    """Compiled programs are read from the cache as it goes."""
    engine = jaxsep.LanguageModel(model, "float32").load()
    return {"seconds": chats.seconds_for(engine, chats.Chats(*work), seed=0)}


def scoring(detector: str, data: str, count: int) -> dict[str, Any]:
    """A detector in bulk, in turns with plain greedy generation, and then a question at a time.

    Each call has new questions, since the cache would hold the prompts of earlier ones.
    """
    loaded, task = jaxsep.Detector.load(detector), read_tasks([data])[0]
    greedy = _labeller(loaded.model["name"], layers=[0], num_samples=0)
    jobs = greedy.jobs(task, greedy.settings.prompt, 3 * count + 20, ())
    works = {
        "greedy": lambda own: list(greedy.answered(own)),
        "bulk": lambda own: loaded.ask([job.question for job in own]),
    }
    turns = [
        [timed(work, jobs[20 + n :: 3])[0] / count for work in works.values()] for n in range(3)
    ]
    alone = [timed(works["bulk"], [job])[0] for job in jobs[:20]]
    fastest = dict(zip(works, np.min(turns, 0).tolist(), strict=True))
    return fastest | {"one": statistics.median(alone)}


def dialogue(model: str, nli: str, questions: list[str]) -> dict[str, Any]:
    """Also gives each turn's prompt, for the peer."""
    first = jaxsep.Conversation(model, nli, dtype="float32", clustering="entailment")
    assert first.speaker

    def talk(asked: list[str]) -> list[Any]:
        return list(map(first.new().ask, asked))

    talk(questions[::-1][:4])  # reads compiled programs from the cache
    seconds, turns = timed(talk, questions)
    said = [(turn.question, turn.answer) for turn in turns]
    rows = [
        {
            "question": turn.question,
            "answer": turn.answer,
            "prompt": first.speaker.prompter.prompt(as_messages(said[:number], turn.question)).text,
        }
        for number, turn in enumerate(turns)
    ]
    return {"seconds": seconds / len(turns), "rows": rows}


def probes(rows: int, width: int, layers: list[int]) -> dict[str, Any]:
    """Seconds a probe, compiling included."""
    seconds, objectives = 0.0, {}
    for layer in layers:
        states, targets = arrays.states(rows, width, layer)
        taken, fitted = timed(_fit_all, states, targets)
        seconds += taken
        assert all(probe.converged for probe in fitted)
        objectives[layer] = [
            arrays.objective(probe.logits(states), probe.weights, labels)
            for probe, labels in zip(fitted, targets, strict=True)
        ]
    return {"seconds": seconds / (2 * len(layers)), "objectives": objectives}


def _fit_all(states: np.ndarray, targets: np.ndarray) -> list[Any]:
    return jax.block_until_ready([fit_logistic(states, labels) for labels in targets])


def kernels(rows: int) -> dict[str, Any]:
    return arrays.time_kernels(
        rows, jax.device_put, jaxsep.discrete_semantic_entropy, jaxsep.best_split, jaxsep.auroc
    )


def plant_run(like: str, folder: str, rows: int, layers: int, width: int) -> None:
    """A run with the answers of another, again and again, and random states in bfloat16."""
    source, random = jaxsep.open_run(like), np.random.default_rng(0)
    source.manifest["settings"]["layers"] = list(range(layers))
    Storage(folder).write_json(MANIFEST, source.manifest)
    copies = zip(range(rows), itertools.cycle(source.rows))
    planted = [dataclasses.replace(row, rank=n, question=f"Question {n}") for n, row in copies]
    for start in range(0, rows, 50):
        shard = planted[start : start + 50]
        states = random.standard_normal((len(shard), 2, 1, layers, width), np.float32)
        jaxsep.open_run(folder).write_shard(shard, states.astype(jax.numpy.bfloat16))


if __name__ == "__main__":
    serve(peak, generation, chat, scoring, dialogue, probes, kernels, plant_run)
