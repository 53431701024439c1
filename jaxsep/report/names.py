"""What the names in results are called for people."""

from typing import Any

from jaxsep.estimators.table import ESTIMATORS
lazy from jaxsep.training.evaluation import TRAINED

SAMPLING = {"sample_support", "detector_sampling", "detector_all_samples"}
SAMPLING |= {name for name, estimator in ESTIMATORS.items() if estimator.takes_samples}
RISKS = {
    "wrong": "that the answer is wrong",
    "high_entropy": "of high semantic entropy",
    "unsupported": "that a sentence, picked at random, is unsupported",
}
_NAMES = {name: estimator.title for name, estimator in ESTIMATORS.items()} | {
    "sample_support": "Support in the samples",
    "detector_sampling": "Detector, stopping early",
    "detector_all_samples": "Detector, with all samples",
    "detector_tbg": "Detector, before answering",
    "probe_slt": "Entropy probe, SLT",
    "probe_tbg": "Entropy probe, TBG",
    "accuracy_probe_slt": "Accuracy probe, SLT",
    "accuracy_probe_tbg": "Accuracy probe, TBG",
    "passage_support": "Support in the passages",
    "joined": "Detector, joined with that support",
    "unsupported": "Unsupported sentence",
    "probe": "Entropy probe",
    "wrong": "Wrong answer",
    "high_entropy": "High semantic entropy",
    "in_distribution": "In distribution",
    "each_other_task": "Trained on each other task",
    "other_tasks_pooled": "Trained on the others, pooled",
    "characters": "Characters in an answer",
    "entropy_minus_correctness": "SLT minus the accuracy probe's AUROC",
    "late_minus_early": "Last third of layers minus first",
    "middle_minus_late": "Middle third of layers minus last",
    "probability_high": "The probe's p(high entropy)",
    "mc_se": "MC-SE",
    "plain_mc_se": "Plain MC-SE",
    "yes_no": "Yes or no",
    "none": "No conflicting sample",
    "without": "Without context",
    "with": "With context",
    "unreadable": "Sample pairs: the judge's reply is unreadable",
    "judge_entails": "Sample pairs: the judge finds entailment",
    "nli_entails": "Sample pairs: NLI finds entailment",
    "same_verdict": "Sample pairs: the two agree",
    "kappa": "Sample pairs: Cohen's kappa",
    "judge_entails_same": "The same answer reworded: the judge finds entailment",
    "nli_entails_same": "The same answer reworded: NLI finds entailment",
    "judge_entails_other": "Another question's answer: the judge finds entailment",
    "nli_entails_other": "Another question's answer: NLI finds entailment",
    "judge_passes_reference": "The reference as the answer: graded correct",
    "judge_passes_other": "Another question's reference: graded correct",
    "graded_right_quoting": "Answers that quote a reference: graded correct",
    "graded_right_not_quoting": "Answers that quote none: graded correct",
}
_CAPITALS = {"slt", "tbg", "mlp", "auroc", "aurac", "prr"}


def is_built_in(method: str) -> bool:
    return method in ESTIMATORS or method in TRAINED


def shown(field: str, value: Any) -> str:
    """A task is the user's own text, and stays as it is."""
    if field == "task":
        return "Mean" if value is None else value
    text = " ".join(w.upper() if w in _CAPITALS else w for w in str(value).split("_"))
    return _NAMES.get(value, text[:1].upper() + text[1:])
