"""The estimators, each with what it needs. A higher score always means a less trustworthy answer.

An estimator's function takes a batch of questions. Its arguments are named after the fields of
`Observed`, and `where` tells samples from padding.
"""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from jaxsep.errors import InputError
lazy from jaxsep.kernels import entropy, graphs, relevance


class Need(NamedTuple):
    """Something that estimators are computed from."""

    fields: str  # those of a saved row that hold it, or that it is worked out from
    work: str = ""  # the model work that it takes, beyond labelling
    takes_samples: bool = True


_PAIRS = "all pairs"
NEEDS = {
    "answer_log_probs": Need("`answer_log_probs`", takes_samples=False),
    "cluster_ids": Need("`samples`"),
    "log_likelihoods": Need("`log_probs` or `log_likelihoods`"),
    "mean_log_probs": Need("`log_probs` for each token"),
    "log_probs": Need("`log_probs` for each token"),
    "similarities": Need("`samples`", _PAIRS),
    "contradictions": Need("`samples`", _PAIRS),
    "answer_similarities": Need("the model's `answer`", _PAIRS),
    "relevances": Need("the text of the samples' `tokens`", "a pair a token"),
    "eigenscore": Need("`sample_states`", "their states"),
    "p_true": Need("a run with graded answers", "one more prompt"),
}


@dataclasses.dataclass(frozen=True)
class Estimator:
    title: str
    compute: Callable[..., Any]

    @property
    def arguments(self) -> list[str]:
        return list(inspect.signature(self.compute).parameters)

    @property
    def needs(self) -> list[str]:
        return [name for name in self.arguments if name != "where"]

    @property
    def takes_samples(self) -> bool:
        return any(NEEDS[need].takes_samples for need in self.needs)

    @property
    def work(self) -> list[str]:
        """The model work that it takes beyond labelling."""
        return list(dict.fromkeys(filter(None, (NEEDS[need].work for need in self.needs))))


ESTIMATORS = {
    "semantic_entropy": Estimator(
        "Semantic entropy", lambda cluster_ids: entropy.discrete_semantic_entropy(cluster_ids)
    ),
    "likelihood_semantic_entropy": Estimator(
        "Semantic entropy, by likelihood",
        lambda cluster_ids, log_likelihoods: entropy.semantic_entropy(cluster_ids, log_likelihoods),
    ),
    "monte_carlo_semantic_entropy": Estimator(
        "Semantic entropy, Monte Carlo",
        lambda cluster_ids, log_likelihoods: entropy.monte_carlo_semantic_entropy(
            cluster_ids, log_likelihoods
        ),
    ),
    "naive_entropy": Estimator(
        "Naive entropy", lambda mean_log_probs, where: entropy.naive_entropy(mean_log_probs, where)
    ),
    "kernel_language_entropy": Estimator(
        "Kernel language entropy",
        lambda similarities, contradictions, where: graphs.kernel_language_entropy(
            (1 + similarities - contradictions) / 2, where
        ),
    ),
    "degree": Estimator(
        "Degree score", lambda similarities, where: graphs.degree_score(similarities, where)
    ),
    "eigenvalue": Estimator(
        "Eigenvalue score", lambda similarities, where: graphs.eigenvalue_score(similarities, where)
    ),
    "sar": Estimator(
        "SAR",
        lambda log_probs, relevances, similarities, where: relevance.sar(
            log_probs, relevances, similarities, where
        ),
    ),
    "sentence_sar": Estimator(
        "SAR, without tokens' relevance",
        lambda log_likelihoods, similarities, where: relevance.sentence_sar(
            log_likelihoods, similarities, where
        ),
    ),
    "cocoa": Estimator(
        "CoCoA",
        lambda answer_log_probs, answer_similarities, where: relevance.cocoa(
            -answer_log_probs.sum(-1).data, answer_similarities, where
        ),
    ),
    "eigenscore": Estimator("EigenScore", lambda eigenscore: eigenscore),
    "log_likelihood_mean": Estimator(
        "Log-likelihood, mean", lambda answer_log_probs: -answer_log_probs.mean(-1)
    ),
    "log_likelihood_sum": Estimator(
        "Log-likelihood, sum", lambda answer_log_probs: -answer_log_probs.sum(-1)
    ),
    "log_likelihood_worst": Estimator(
        "Log-likelihood, worst token", lambda answer_log_probs: -answer_log_probs.min(-1)
    ),
    "p_true": Estimator("p(True)", lambda p_true: 1 - p_true),
}
ALL, DEFAULT = "all", "default"
FREE = [name for name, estimator in ESTIMATORS.items() if not estimator.work]


class Choice(NamedTuple):
    """The estimators that a user picked."""

    names: list[str]
    required: list[str]  # named one by one, so that it is an error if the input cannot give them

    @classmethod
    def of(cls, words: Any) -> Choice:
        """Takes names, "all" and "default", in a list or separated by commas."""
        is_several = isinstance(words, Iterable) and not isinstance(words, str | Mapping)
        listed = list(words) if is_several else [DEFAULT if words is None else words]
        if not all(isinstance(text, str) for text in listed):
            raise InputError(
                f"Expected scores as estimators' names; got {words!r:.60}. "
                "A score of your own goes to jaxsep.evaluate or jaxsep.train."
            )
        given = [x.strip().lower() for text in listed for x in text.split(",") if x.strip()]
        groups = {ALL: list(ESTIMATORS), DEFAULT: FREE}
        for name in given:
            if name not in (known := [*ESTIMATORS, *groups]):
                close = "".join(f" Is it {x}?" for x in difflib.get_close_matches(name, known, 1))
                raise InputError(
                    f"There is no score {name!r}.{close} The scores are {', '.join(known)}."
                )
        picked = {name for word in given or [DEFAULT] for name in groups.get(word, [word])}
        return cls([x for x in ESTIMATORS if x in picked], [x for x in ESTIMATORS if x in given])

    def adding(self, name: str) -> Choice:
        return Choice._make([x for x in ESTIMATORS if x in (*own, name)] for own in self)

    def among(self, available: Iterable[str], why: Callable[[str], str]) -> list[str]:
        """Returns those whose needs are available. `why` says what a required one lacks."""
        available = set(available)
        for name in self.required:
            if lacking := [need for need in ESTIMATORS[name].needs if need not in available]:
                raise InputError(f"The score {name} needs {why(lacking[0])}.")
        return [name for name in self.names if available.issuperset(ESTIMATORS[name].needs)]


def needs_of(names: Iterable[str]) -> set[str]:
    return {need for name in names for need in ESTIMATORS[name].needs}
