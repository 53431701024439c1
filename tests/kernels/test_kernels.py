import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from sklearn.metrics import roc_auc_score

import jaxsep
from jaxsep.kernels import entropy
from jaxsep.kernels.binarize import even_split, split_error
from jaxsep.training.bootstrap import Bootstrap, estimate


def cluster_shares(ids, log_weights):
    masses = [scipy.special.logsumexp(log_weights[ids == k]) for k in set(ids) - {-1}]
    return scipy.special.softmax(masses)


@pytest.mark.parametrize("seed", range(3))
def test_entropies_match_scipy(seed):
    random = np.random.default_rng(seed)
    ids = random.choice([-1, 0, 1, 2, 7, 900], (40, 10))
    likelihoods, weights = random.normal(-300, 3, ids.shape), random.uniform(0.05, 1, ids.shape)
    likelihoods[ids == -1] = np.nan  # padding is never read

    def expected(log_weights, measure=scipy.stats.entropy):
        return [measure(cluster_shares(*row)) for row in zip(ids, log_weights, strict=True)]

    for found, wanted in [
        (jaxsep.discrete_semantic_entropy(ids), expected(np.zeros(ids.shape))),
        (jaxsep.semantic_entropy(ids, likelihoods), expected(likelihoods)),
        (
            jaxsep.memory_conditioned_entropy(ids, likelihoods, weights),
            expected(likelihoods + np.log(weights)),
        ),
        (
            entropy.monte_carlo_semantic_entropy(ids, likelihoods),
            expected(likelihoods, lambda p: -np.log(p).mean()),
        ),
    ]:
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_entropy_edge_cases():
    assert jaxsep.discrete_semantic_entropy([[3, 3, 3], [-1, -1, -1]]).tolist() == [0, 0]
    assert jaxsep.semantic_entropy([[3, 3], [-1, -1]], np.zeros((2, 2))).tolist() == [0, 0]
    assert jaxsep.memory_conditioned_entropy([0, 1], [-1, -1], [1, 0]) == 0
    assert np.isnan(jaxsep.semantic_entropy([0, 1], [np.nan, -1]))


def test_discrete_entropy_has_the_same_bits_in_any_order():
    orders = np.array(list(itertools.permutations([0, 0, 0, 1, 1, 2, 3])))
    assert len(set(jaxsep.discrete_semantic_entropy(orders).tolist())) == 1


@pytest.mark.parametrize("seed", range(10))
def test_best_split_matches_brute_force(seed):
    values = np.random.default_rng(seed).gamma(2, size=60).round(seed % 3 + 1) + 100 * (seed % 2)
    distinct = np.unique(values)
    cuts = (distinct[1:] + distinct[:-1]) / 2

    def spread(cut):
        return sum(side.var() * len(side) for side in (values[values > cut], values[values <= cut]))

    assert jaxsep.best_split(values) == pytest.approx(min(cuts, key=spread), rel=1e-6)


def test_best_split_edge_cases():
    assert jaxsep.best_split([2.0, 2.0, 2.0]) == jaxsep.best_split([2.0]) == 2
    low = np.nextafter(np.float32(1), np.float32(2))
    neighbours = np.array([low, np.nextafter(low, np.float32(2))])
    assert (neighbours > jaxsep.best_split(neighbours)).tolist() == [False, True]
    assert np.isnan(jaxsep.best_split([0, 1, np.nan]))


@pytest.mark.parametrize("seed", range(6))
def test_auroc_matches_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, weights = random.random(200) < 0.3, random.integers(0, 4, (3, 200))
    scores = (random.normal(size=200) + labels).round(seed % 3)
    assert jaxsep.auroc(labels, scores) == pytest.approx(roc_auc_score(labels, scores), abs=1e-6)
    expected = [roc_auc_score(labels, scores, sample_weight=w) for w in weights]
    np.testing.assert_allclose(jaxsep.auroc(labels, scores, weights), expected, atol=1e-6)


def test_auroc_edge_cases():
    assert np.isnan(jaxsep.auroc([1, 1], [0.1, 0.2]))
    assert np.isnan(jaxsep.auroc([0, 1], [np.nan, 0.2]))
    assert jaxsep.auroc([0, 1, 1], [-np.inf, -np.inf, np.inf]) == 0.75
    assert jaxsep.auroc([0, 1], np.array([1 - 2e-9, 1 - 1e-9])) == 1


def test_intervals_match_scipy_and_do_not_shrink_when_rows_repeat():
    random = np.random.default_rng(0)
    labels = random.random(150) < 0.5
    scores = random.normal(size=150) + labels
    expected = scipy.stats.bootstrap(
        (labels, scores),
        roc_auc_score,
        paired=True,
        n_resamples=1000,
        method="percentile",
        rng=random,
    ).confidence_interval
    bootstrap = Bootstrap(np.tile(np.arange(150), 4))
    found = estimate(bootstrap.metric(jaxsep.auroc, np.tile(labels, 4), np.tile(scores, 4)))
    assert found["value"] == pytest.approx(roc_auc_score(labels, scores))
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=0.015)

    # Two nearly equal scores differ by far less than either varies.
    other = scores + 0.1 * random.normal(size=150)
    expected = scipy.stats.bootstrap(
        (labels, scores, other),
        lambda y, a, b: roc_auc_score(y, a) - roc_auc_score(y, b),
        paired=True,
        n_resamples=400,
        method="percentile",
        rng=random,
    ).confidence_interval
    first, second = (
        bootstrap.metric(jaxsep.auroc, np.tile(labels, 4), np.tile(x, 4)) for x in (scores, other)
    )
    found = estimate(first - second)
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=0.003)


def plain_aurac(wrong):
    return np.mean(np.cumsum(~wrong) / np.arange(1, len(wrong) + 1))


@pytest.mark.parametrize("seed", range(12))
def test_rejection_metrics_match_an_average_over_every_order_of_ties(seed):
    random = np.random.default_rng(seed)
    wrong, scores = np.array([True, False, *(random.random(3) < 0.5)]), random.integers(0, 3, 5)
    weights = np.array([1, 1, *random.multinomial(4, [1 / 3] * 3)])
    rows = np.repeat(np.arange(5), weights)
    orders = [o for o in map(list, itertools.permutations(rows)) if (np.diff(scores[o]) >= 0).all()]
    area, accuracy = np.mean([plain_aurac(wrong[order]) for order in orders]), (~wrong[rows]).mean()
    ratio = (area - accuracy) / (plain_aurac(np.sort(wrong[rows])) - accuracy)
    assert jaxsep.aurac(wrong, scores, weights) == pytest.approx(area, abs=1e-5)
    found = jaxsep.prediction_rejection_ratio(wrong, scores, weights)
    assert found == pytest.approx(ratio, abs=1e-4)


def test_rejection_metrics_on_many_rows_and_on_one_class():
    random = np.random.default_rng(0)
    wrong = random.random(200_000) < 0.7
    scores = random.normal(size=len(wrong)) + wrong
    expected = plain_aurac(wrong[np.argsort(scores)])
    assert jaxsep.aurac(wrong, scores) == pytest.approx(expected, abs=1e-5)
    for verdict in (False, True):
        assert jaxsep.aurac([verdict] * 5, np.arange(5)) == pytest.approx(1 - verdict)
        assert np.isnan(jaxsep.prediction_rejection_ratio([verdict] * 5, np.arange(5)))


@pytest.mark.parametrize("seed", range(5))
def test_the_even_split_and_the_objective_match_brute_force(seed):
    values = np.random.default_rng(seed).integers(0, 6, 21).astype(float)
    thresholds = np.arange(-1, 7) + 0.5
    sides = [(values[values <= t], values[values > t]) for t in thresholds]
    errors = [sum(len(x) * x.var() for x in pair if len(x)) / 21 for pair in sides]
    np.testing.assert_allclose(split_error(values, thresholds), errors, atol=1e-5)
    some = np.arange(21) % 3 > 0
    for split in (even_split, jaxsep.best_split):
        assert split(np.where(some, values, np.nan), some) == split(values[some])
    gap = min(abs(len(low) - len(high)) for low, high in sides)
    assert abs(21 - 2 * (values > float(even_split(values))).sum()) == gap


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.pmap])
def test_kernels_take_batch_axes_under_transforms(transform):
    random = np.random.default_rng(0)
    ids, values = random.integers(0, 3, (1, 3, 20)), random.random((1, 3, 20))
    for kernel, arguments in [
        (jaxsep.discrete_semantic_entropy, [ids]),
        (jaxsep.semantic_entropy, [ids, values]),
        (jaxsep.memory_conditioned_entropy, [ids, values, values]),
        (jaxsep.best_split, [values]),
        (jaxsep.auroc, [ids > 0, values]),
        (jaxsep.prediction_rejection_ratio, [ids > 0, values]),
    ]:
        alone = [kernel(*(x[0, row] for x in arguments)) for row in range(3)]
        np.testing.assert_allclose(transform(kernel)(*arguments), [alone], rtol=1e-5)


def test_importing_loads_no_framework():
    code = "import sys, jaxsep.cli.main; assert not {'jax', 'transformers'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
