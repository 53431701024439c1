"""The scores that need no training. Higher always means less trustworthy."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxsep.kernels.entropy import naive_entropy, semantic_entropy
from jaxsep.runs.folder import Row


def baseline_scores(rows: Sequence[Row]) -> dict[str, Float[np.ndarray, " rows"]]:
    means = np.array([[sum(lp) / len(lp) for lp in row.log_probs] for row in rows])
    clusters = np.array([row.cluster_ids for row in rows])
    return {
        "semantic_entropy": np.array([row.semantic_entropy for row in rows]),
        "likelihood_semantic_entropy": np.asarray(semantic_entropy(clusters, means[:, 1:])),
        "naive_entropy": np.asarray(naive_entropy(means[:, 1:])),
        "log_likelihood_mean": -means[:, 0],
        "log_likelihood_sum": np.array([-sum(row.log_probs[0]) for row in rows]),
        "log_likelihood_worst": np.array([-min(row.log_probs[0]) for row in rows]),
    }
