"""Each piece of work, in jaxsep and in its peers. A slow peer gets the first of the same inputs."""

import dataclasses
import json
import statistics
from collections.abc import Iterator
from typing import Any

import jaxsep
from experiments.benchmarks import arithmetic, arrays
from experiments.benchmarks.bench import PEERS_RULE, Bench, Line, Side, side
from experiments.benchmarks.chats import Chats
from experiments.benchmarks.estimators import estimators
from experiments.benchmarks.processes import Measured
from jaxsep.data.readers import read_questions, read_tasks
from jaxsep.models.checkpoint import Checkpoint

Lines = Iterator[Line]
_TRANSFORMERS = "Batched `transformers`"


def _agreement(rows: list[dict[str, Any]], found: dict[str, Any]) -> str:
    """Shows that both did the same job."""
    remarks = []
    if answers := found.get("answers"):
        same = sum(row["answer"] == answer for row, answer in zip(rows, answers, strict=False))
        remarks.append(f"{same} of {len(answers)} greedy answers are the same")
    if (clusters := found.get("clusters")) and "cluster_ids" in rows[0]:
        ours = statistics.mean(max(row["cluster_ids"]) + 1 for row in rows[: len(clusters)])
        remarks.append(f"{ours:.1f} clusters a question, to its {statistics.mean(clusters):.1f}")
    return "; ".join(remarks)


def labelling(bench: Bench) -> Lines:
    ours, models = bench.workload, {"model": bench.model, "nli": bench.nli}
    rows = ours.rows[: bench.sized(16)]
    run = bench.peer("polygraph", "label", **models, rows=rows, batch=4)
    polygraph = side("LM-Polygraph", run)
    yield Line("Labelling", ours.side, polygraph, 6, _agreement(rows, run.result))
    fast = bench.label(len(ours.rows), "--fast")
    yield Line(
        "Labelling with `--fast`", fast.side, polygraph, 10, _agreement(fast.rows, run.result)
    )


def recipe(bench: Bench) -> Lines:
    rows = bench.workload.rows[: bench.sized(4)]
    run = bench.peer("transformers_real", "recipe", model=bench.model, nli=bench.nli, rows=rows)
    theirs = side("The paper's recipe", run)
    yield Line("Labelling", bench.workload.side, theirs, None, _agreement(rows, run.result))


def peak(bench: Bench) -> Lines:
    needed = arithmetic.operations(jaxsep.open_run(bench.workload.folder))
    rate = bench.python("peak").result
    remark = f"{needed / 1e9:.0f} GFLOP a question, at {rate / 1e9:.0f} GFLOP/s"
    yield Line(
        "Labelling", bench.workload.side, Side("The machine's peak", needed / rate), 0.7, remark
    )


def generation(bench: Bench) -> Lines:
    rows = jaxsep.open_run(bench.workload.folder).rows
    ours = bench.warm(
        lambda: bench.python("generation", model=bench.model, data=bench.data, count=len(rows))
    )
    prompt = statistics.mean(len(row.prompt_tokens) for row in rows)
    fed = statistics.mean(sum(len(tokens) - 1 for tokens in row.tokens) for row in rows)
    batch = 176, round(fed / len(rows[0].tokens)), True  # the answers of 16 questions
    run = _llama_cpp(bench, prompt_tokens=round(prompt), batch=batch)
    own = prompt - arithmetic.shared_tokens(rows)
    seconds = own / run.result["prompt"] + fed / run.result["answer"]
    theirs, remark = (
        Side("llama.cpp", seconds, run.peak_bytes),
        f"{own + fed:.0f} tokens a question",
    )
    yield Line("Generation alone", side("", ours), theirs, 1.5, remark)


def _llama_cpp(bench: Bench, **arguments: Any) -> Measured:
    folder = str(Checkpoint.open(bench.model).folder)
    return bench.peer("llama_cpp", "rates", folder=folder, **arguments)


def _chatting(bench: Bench, work: Chats) -> Side:
    return side("", bench.warm(lambda: bench.python("chat", model=bench.model, work=work)))


def chats(bench: Bench) -> Lines:
    """llama.cpp gets its best rate for prompts and its best for answers, with flash attention or
    without, and with a float32 or a float16 cache. Its benchmark takes only one prompt, so several
    answers run either a chat at a time, or all together as if the chats had the same prompt."""
    for answers, target, peers in (
        (1, 1.3, {"llama.cpp": (16, 16, False)}),
        (11, 3, {"llama.cpp": (11, 16, True), "llama.cpp, with one prompt's keys": (176, 4, True)}),
    ):
        ours = _chatting(bench, work := Chats(bench.sized(16), 1024, answers, 128))
        for name, batch in peers.items():
            rate = _llama_cpp(bench, prompt_tokens=1024, batch=batch).result
            seconds = work.prompts * (1024 / rate["prompt"] + answers * 128 / rate["answer"])
            remark = (
                f"it reads {rate['prompt']:.0f} tokens a second, and writes {rate['answer']:.0f}"
            )
            yield Line(f"Chats, {work}", ours, Side(name, seconds), target, remark)


def long_prompt(bench: Bench) -> Lines:
    ours = _chatting(bench, work := Chats(1, bench.sized(7000), 1, 16))
    yield Line(f"A long prompt, {work}", ours, None, None, "the target is under 4 GB")


def _beside_transformers(
    bench: Bench, work: str, model: str, *flags: str, new_tokens: int = 50
) -> Lines:
    ours = bench.label(bench.sized(64), f"--model={model}", *flags)
    job = {"model": model, "nli": bench.nli, "new_tokens": new_tokens}
    run = bench.peer("transformers_real", "batched", **job, rows=ours.rows[: bench.sized(6)])
    yield Line(work, ours.side, side(_TRANSFORMERS, run), 4, _agreement(ours.rows, run.result))


def long_form(bench: Bench) -> Lines:
    return _beside_transformers(bench, "Long form", bench.model, "--long_form", new_tokens=100)


def contexts(bench: Bench) -> Lines:
    asked, file = read_questions(bench.passages), bench.scratch / "passages.json"
    long = [x for x in asked if 210 <= len((x.context or "").split()) <= 250]  # words
    file.write_text(json.dumps(list(map(dataclasses.asdict, long))))
    flags = "--context", f"--data={file}"
    return _beside_transformers(bench, "300-token contexts", bench.model, *flags)


def larger_model(bench: Bench) -> Lines:
    return _beside_transformers(bench, bench.larger_model.rpartition("/")[2], bench.larger_model)


def entropy(bench: Bench) -> Lines:
    rows, saved = bench.workload.rows[: bench.sized(96)], bench.scratch / "saved.json"
    saved.write_text(json.dumps(rows))
    job = f"--nli={bench.nli}", f"--data={saved}", "--dtype=float32", PEERS_RULE
    whole = bench.warm(lambda: bench.command("entropy", *job))
    ours = Side("", whole.seconds / len(rows), whole.peak_bytes)
    for name, driver in (("UQLM", "uqlm_entropy"), ("LM-Polygraph", "polygraph")):
        run = bench.peer(driver, "entropy", nli=bench.nli, rows=rows[: bench.sized(12)])
        yield Line("`jaxsep entropy`", ours, side(name, run), 2.5, _agreement(rows, run.result))


def probes(bench: Bench) -> Lines:
    shape = {"rows": bench.sized(2000), "width": bench.sized(4096)}
    layers = list(range(bench.sized(2 * arrays.LAYERS)))
    cold = dataclasses.replace(bench, folder=bench.scratch)
    ours = cold.python("probes", **shape, layers=layers)
    run = bench.peer("numpy_sklearn", "probes", **shape, layers=layers[::6])
    own = [x for layer in layers[::6] for x in ours.result["objectives"][str(layer)]]
    excess = statistics.median(
        b / a - 1 for a, b in zip(own, run.result["objectives"], strict=True)
    )
    remark = f"its objective ends {excess:.0%} higher, at the median"
    yield Line("A probe", side("", ours), side("scikit-learn", run), 5, remark)


def scoring(bench: Bench) -> Lines:
    bench.command("train", f"--run={bench.workload.folder}")
    rows, detector = bench.workload.rows, str(bench.workload.folder / "detector")
    ours = bench.python("scoring", detector=detector, data=bench.data, count=bench.sized(128))
    yield Line(
        "Scoring in bulk",
        side("", ours, "bulk"),
        side("Its own greedy answers", ours, "greedy"),
        0.98,
    )
    job = f"--detector={detector}", f"--data={bench.scratch / 'questions.json'}"
    asked = read_tasks([bench.data])[0].shuffled(0)[: bench.sized(512)]
    (bench.scratch / "questions.json").write_text(json.dumps(list(map(dataclasses.asdict, asked))))
    whole = bench.warm(lambda: bench.command("score", *job))
    bulk = Side("", whole.seconds / len(asked), whole.peak_bytes)
    for work, own, name, count, batch, target in (
        ("`jaxsep score`", bulk, _TRANSFORMERS, 48, 8, 3),
        ("One question", side("", ours, "one"), "`transformers`", 20, 1, 2),
    ):
        given = rows[: bench.sized(count)]
        run = bench.peer("transformers_real", "greedy", model=bench.model, rows=given, batch=batch)
        yield Line(work, own, side(name, run), target, _agreement(rows, run.result))


def dialogue(bench: Bench) -> Lines:
    models = {"model": bench.model, "nli": bench.nli}
    questions = [row["question"] for row in bench.workload.rows[: bench.sized(20, 3)]]
    ours = bench.warm(lambda: bench.python("dialogue", **models, questions=questions))
    rows = ours.result["rows"][2::5]
    run = bench.peer("transformers_real", "batched", **models, rows=rows)
    remark = _agreement(rows, run.result)
    yield Line("A turn of dialogue", side("", ours), side(_TRANSFORMERS, run), 5, remark)


def kernels(bench: Bench) -> Lines:
    rows = bench.sized(10**6)
    ours, theirs = (
        bench.python("kernels", rows=rows),
        bench.peer("numpy_sklearn", "kernels", rows=rows),
    )
    for (work, own), name in zip(
        ours.result.items(), ("NumPy", "NumPy", "scikit-learn"), strict=True
    ):
        other = theirs.result[work]
        remark = f"results differ by {abs(own['mean'] - other['mean']):.0e}"
        sides = (
            Side("", own["seconds"], ours.peak_bytes),
            Side(name, other["seconds"], theirs.peak_bytes),
        )
        yield Line(work, *sides, 2, remark)


def scaling(bench: Bench) -> Lines:
    """With `--fast`, which has the same queues and writes, and takes half as long."""
    few = bench.label(bench.sized(100), "--fast").side
    many = bench.label(bench.sized(1000), "--fast", may_compile=True).side
    yield Line("1,000 questions with `--fast`", many, few._replace(name="100 questions"), 1)


def large_training(bench: Bench) -> Lines:
    folder = bench.scratch / "70b-shaped"
    shape = {"rows": bench.sized(1000, 50), "layers": bench.sized(81), "width": bench.sized(8192)}
    bench.python("plant_run", like=str(bench.workload.folder), folder=str(folder), **shape)
    run = bench.command("train", f"--run={folder}")
    size = sum(file.stat().st_size for file in folder.glob("activations/*/c/*/*/*/*/*"))
    remark = f"{shape['rows']:,} rows, and {size / 1e9:.1f} GB of states"
    yield Line(
        "`jaxsep train`, 70B-shaped", Side("", run.seconds, run.peak_bytes), None, None, remark
    )


def start(bench: Bench) -> Lines:
    run = bench.command("--help")
    yield Line("`jaxsep --help`, with `import jaxsep`", Side("", run.seconds), None, None)


ALL = {
    comparison.__name__: comparison
    for comparison in (
        *(
            labelling,
            recipe,
            peak,
            generation,
            chats,
            long_prompt,
            long_form,
            contexts,
        ),
        *(
            larger_model,
            entropy,
            estimators,
            probes,
            scoring,
            dialogue,
            kernels,
            scaling,
            large_training,
            start,
        ),
    )
}
