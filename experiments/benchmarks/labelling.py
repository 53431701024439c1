"""The labelling workload in jaxsep, beside the paper's recipe in `transformers`.

    python -m experiments.benchmarks.labelling --data NQ-open.dev.jsonl

jaxsep is timed as a whole process, from Python's start to the last write, first with an empty
compilation cache and then with a warm one. The recipe is timed without its loading, on the first
of the same prompts.
"""

import json
import statistics
import tempfile

from absl import app, flags

from experiments.benchmarks.processes import measure

_DATA = flags.DEFINE_string("data", None, "A question file: NQ-open's, to compare.", required=True)
_MODEL = flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-360M-Instruct", "The language model.")
_NLI = flags.DEFINE_string("nli", "cross-encoder/nli-deberta-v3-base", "The entailment model.")
_QUESTIONS = flags.DEFINE_integer("questions", 256, "For jaxsep.", 1)
_PEER_QUESTIONS = flags.DEFINE_integer("peer_questions", 12, "For the recipe, which is slow.", 1)


def main(_: list[str]) -> None:
    models = [f"--model={_MODEL.value}", f"--nli={_NLI.value}"]
    work = [
        "label",
        *models,
        f"--data={_DATA.value}",
        f"--limit={_QUESTIONS.value}",
        "--dtype=float32",
    ]
    with tempfile.TemporaryDirectory() as folder:
        ours = {
            cache: measure(
                "jaxsep",
                *work,
                f"--out={folder}/{cache}",
                JAX_COMPILATION_CACHE_DIR=f"{folder}/xla",
            )
            for cache in ("cold", "warm")
        }
        lines = measure("jaxsep", "export", f"--run={folder}/warm").output.splitlines()
    shown = lines[: _PEER_QUESTIONS.value]
    peer = measure("third_party.transformers_recipe", *models, given="\n".join(shown))
    theirs, rows = json.loads(peer.output), [json.loads(line) for line in shown]

    peer_seconds = (theirs["generation"] + theirs["entailment"]) / len(rows)
    table = [("The paper's recipe in `transformers`", len(rows), peer_seconds, peer.peak_bytes)]
    table += [
        (
            f"`jaxsep label`, {cache} compilation cache",
            len(lines),
            run.seconds / len(lines),
            run.peak_bytes,
        )
        for cache, run in ours.items()
    ]
    print("| | Questions | Seconds a question | Speed | Peak memory |\n|---|---|---|---|---|")
    for name, count, seconds, peak in table:
        speed = peer_seconds / seconds
        print(f"| {name} | {count} | {seconds:.3f} | {speed:.1f}x | {peak / 1e9:.1f} GB |")
    each = {name: theirs[name] / len(rows) for name in ("generation", "entailment", "pairs")}
    same = sum(row["answer"] == answer for row, answer in zip(rows, theirs["answers"], strict=True))
    print(
        f"\nThe recipe, for each question: {each['generation']:.1f} s of generation, "
        f"{each['entailment']:.1f} s of entailment, {each['pairs']:.0f} pairs."
        f"\nOn those questions: {same} of {len(rows)} greedy answers are the same; "
        f"{statistics.mean(theirs['clusters']):.1f} clusters on average, and "
        f"{statistics.mean(max(row['cluster_ids']) + 1 for row in rows):.1f} in jaxsep."
    )


if __name__ == "__main__":
    app.run(main)
