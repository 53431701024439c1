"""jaxsep beside its peers, in one run, on the same inputs, models and precision.

    python -m experiments.benchmarks.peers --data NQ-open.dev.jsonl --passages squad.json

Peers from PyPI are installed into environments of their own. llama.cpp's `llama-batched-bench` must
be on the PATH. Nothing else should run meanwhile.
"""

import sys
import tempfile
import traceback
from pathlib import Path

from absl import app, flags

from experiments.benchmarks import comparisons
from experiments.benchmarks.bench import Bench, Line, Side
from jaxsep.caches import cache_folder
from jaxsep.defaults import MODEL, NLI

_DATA = flags.DEFINE_string("data", "nq_open", "The questions.")
_PASSAGES = flags.DEFINE_string("passages", "squad", "Questions with contexts.")
_MODEL = flags.DEFINE_string("model", MODEL, "The language model.")
_LARGER = flags.DEFINE_string("larger_model", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "Another.")
_NLI = flags.DEFINE_string("nli", NLI, "The entailment model.")
_ONLY = flags.DEFINE_list("only", list(comparisons.ALL), "Which comparisons.")
_SCALE = flags.DEFINE_float("scale", 1, "Multiplies every count, for a quick or a steadier run.")
_FOLDER = flags.DEFINE_string(
    "folder", str(cache_folder() / "benchmarks"), "For environments and compiled programs."
)
flags.register_validator(
    "only",
    lambda names: set(names) <= set(comparisons.ALL),
    f"expected some of {', '.join(comparisons.ALL)}",
)


def _cost(side: Side) -> str:
    time = f"{1000 * side.seconds:.3g} ms" if side.seconds < 0.1 else f"{side.seconds:.3g} s"
    return time + (f", {side.peak_bytes / 1e9:.1f} GB" if side.peak_bytes else "")


def _cells(line: Line) -> list[str]:
    if line.theirs is None:
        return [line.work, _cost(line.ours), "", "", "", "", line.remark]
    ratio = line.theirs.seconds / line.ours.seconds
    target = "" if line.target is None else f"{line.target:g}" + ", missed" * (ratio < line.target)
    costs = _cost(line.ours), line.theirs.name, _cost(line.theirs)
    return [line.work, *costs, f"{ratio:.3g}", target, line.remark]


def main(_: list[str]) -> None:
    print("| Work | jaxsep | Beside | Which takes | Ratio | Target | Check |")
    print("|---|---|---|---|---|---|---|", flush=True)
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        inputs = _MODEL.value, _LARGER.value, _NLI.value, _DATA.value, _PASSAGES.value
        bench = Bench(*inputs, Path(_FOLDER.value), Path(scratch), _SCALE.value)
        for name in _ONLY.value:
            try:
                for line in comparisons.ALL[name](bench):
                    print(f"| {' | '.join(_cells(line))} |", flush=True)
            except Exception:  # one peer that fails should not cost the other lines
                traceback.print_exc()
                failed.append(name)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    app.run(main)
