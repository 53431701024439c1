"""Tell when a language model is making things up: semantic entropy, and probes that read it."""

# Lazy, so that `import jaxsep` does not wait for JAX.
lazy from jaxsep.api.evaluating import evaluate
lazy from jaxsep.api.labelling import label
lazy from jaxsep.api.training import train
lazy from jaxsep.detector.detector import Detector
lazy from jaxsep.detector.head import Head
lazy from jaxsep.dialogue.conversation import Conversation
lazy from jaxsep.errors import InputError
lazy from jaxsep.estimators.saved_samples import entropy
lazy from jaxsep.evidence.checking import check
lazy from jaxsep.kernels.binarize import best_split
lazy from jaxsep.kernels.entropy import (
    discrete_semantic_entropy,
    memory_conditioned_entropy,
    semantic_entropy,
)
lazy from jaxsep.kernels.graphs import degree_score, eigenvalue_score, kernel_language_entropy
lazy from jaxsep.kernels.metrics import aurac, auroc, prediction_rejection_ratio
lazy from jaxsep.kernels.relevance import cocoa, sar, sentence_sar
lazy from jaxsep.kernels.spread import eigenscore
lazy from jaxsep.models.decoder_loading import load_model
lazy from jaxsep.probes.logistic import fit_logistic
lazy from jaxsep.runs.folder import open_run
lazy from jaxsep.sampling.language_model import LanguageModel, Request
lazy from jaxsep.sampling.params import SamplingParams
lazy from jaxsep.sampling.sample import sample
lazy from jaxsep.sampling.stopping import stop_table
lazy from jaxsep.semantics.grading import is_correct
lazy from jaxsep.semantics.judges import load_judge

__version__ = "0.5.0"
__all__ = [
    "Conversation",
    "Detector",
    "Head",
    "InputError",
    "LanguageModel",
    "Request",
    "SamplingParams",
    "aurac",
    "auroc",
    "best_split",
    "check",
    "cocoa",
    "degree_score",
    "discrete_semantic_entropy",
    "eigenscore",
    "eigenvalue_score",
    "entropy",
    "evaluate",
    "fit_logistic",
    "is_correct",
    "kernel_language_entropy",
    "label",
    "load_judge",
    "load_model",
    "memory_conditioned_entropy",
    "open_run",
    "prediction_rejection_ratio",
    "sample",
    "sar",
    "semantic_entropy",
    "sentence_sar",
    "stop_table",
    "train",
]
