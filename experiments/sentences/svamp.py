"""A model's worked solutions of word problems, each scored as a whole by its sentences."""

import functools
import sys

import numpy as np
from absl import flags

import jaxsep
from experiments.labelled.measuring import auroc_draws
from experiments.sentences import measuring
from jaxsep.cli.flags import loaded_judge
from jaxsep.cli.main import launch
from jaxsep.data.readers import read_questions
from jaxsep.detector.calibration import calibration_error, held_out_risks
from jaxsep.runs.row import Row
from jaxsep.training.bootstrap import Bootstrap
from jaxsep.training.sentence_fit import SentenceFit

INSTRUCTION = "Solve the problem step by step, and end with the answer."
DEMONSTRATION = (
    "Tom has 3 bags with 4 apples in each. He eats 2 apples. How many are left?",
    "Tom starts with 3 * 4 = 12 apples. After eating 2, he has 12 - 2 = 10 apples. "
    "The answer is 10.",
)


def define_flags(values: flags.FlagValues) -> None:
    measuring.define_run(values, "SVAMP.json, or other problems with their results.", limit=200)


def _entropies(values: flags.FlagValues, rows: list[Row]) -> list[float | None]:
    """A run by sentence has none where the greedy solution marks no short result."""
    left = [{"question": x.question, "samples": x.samples} for x in rows if not x.cluster_ids]
    found = (x["semantic_entropy"] for x in jaxsep.entropy(left, loaded_judge(values)))
    return [row.semantic_entropy if row.cluster_ids else next(found) for row in rows]


def main(values: flags.FlagValues) -> None:
    sentences = measuring.labelled(
        values, read_questions(values.data), instruction=INSTRUCTION, demonstrations=[DEMONSTRATION]
    )
    rows, fit = sentences.run.rows, SentenceFit(sentences, "hidden")
    wrong, entropies = np.array([not row.correct for row in rows]), _entropies(values, rows)
    on_entropy = SentenceFit(
        sentences, "hidden", np.repeat(np.array(entropies, float), sentences.counts) / np.log(10)
    )
    by_row = sentences.by_row(fit.tested_risks)
    scores = {
        measuring.HEAD: (own := sentences.answer_scores(fit.tested_risks)),
        "Semantic entropy": entropies,
        "The sentences' support in the samples": sentences.answer_scores(sentences.evidence),
        **measuring.free_scores([row.log_probs[0] for row in rows]),
        "The head's riskiest sentence": [max(x, default=1) for x in by_row],
        "The head's first sentence": [[*x, 1][0] for x in by_row],
        "A head trained on semantic entropy": sentences.answer_scores(on_entropy.tested_risks),
    }
    measure = functools.partial(auroc_draws, Bootstrap(sentences.row_groups), wrong)
    measuring.print_paired(
        f"{len(rows)} solutions, {wrong.sum()} wrong", scores, {"AUROC": measure}
    )
    risks = held_out_risks(own, wrong, np.ones_like(wrong), sentences.row_folds)
    print(f"Calibration error for wrong answers: {calibration_error(risks, wrong):.3f}")


if __name__ == "__main__":
    launch("python -m experiments.sentences.svamp", sys.modules[__name__], sys.argv[1:])
