"""Labelling speed on an accelerator, beside batched `transformers`. It downloads nothing.

    python -m experiments.benchmarks.accelerator
    python -m experiments.benchmarks.accelerator --size toy --questions 64 --peer_questions 16

The models have the shapes of Llama-2-7B and DeBERTa-large, and random weights. Each side runs in a
process of its own, and is timed on its second pass, from prompt tokens to cluster ids.
"""

from absl import app, flags

from experiments.benchmarks.processes import measure

_SIZE = flags.DEFINE_enum("size", "7b", ["7b", "toy"], "The models' shapes.")
_QUESTIONS = flags.DEFINE_integer("questions", 4096, "For jaxsep.", 1)
_PEER_QUESTIONS = flags.DEFINE_integer("peer_questions", 256, "For transformers; 0 skips it.", 0)
_PEER_BATCH = flags.DEFINE_integer("peer_batch", 32, "Questions in a `generate` call.", 1)


def main(_: list[str]) -> None:
    sides = [("jaxsep", _QUESTIONS.value, ["experiments.benchmarks.accelerator_jaxsep"])]
    if _PEER_QUESTIONS.value:
        peer = ["third_party.transformers_random", f"--batch={_PEER_BATCH.value}"]
        sides.append(("transformers", _PEER_QUESTIONS.value, peer))
    print("| | Device | Questions a second | Tokens a question | Pairs a question |", end="")
    print(" Device memory | First pass |\n|---|---|---|---|---|---|---|", flush=True)
    rates = []
    for name, count, command in sides:
        found = measure(*command, f"--size={_SIZE.value}", f"--questions={count}").result
        rates.append(count / found["seconds"])
        work = f"{found['tokens'] / count:.0f} | {found['pairs'] / count:.0f}"
        work += f" | {found['peak'] / 1e9:.0f} GB | {found['first']:.0f} s"
        print(f"| {name} | {found['device']} | {rates[-1]:.1f} | {work} |", flush=True)
    if len(rates) == 2:
        print(f"\njaxsep runs at {rates[0] / rates[1]:.1f} times the speed of transformers.")


if __name__ == "__main__":
    app.run(main)
