import jax
import numpy as np
import pytest
import scipy.special

import jaxsep
from experiments.benchmarks import arrays
from jaxsep.data.questions import Question
from jaxsep.probes import folds, newton, targets, training
from jaxsep.probes.objective import Objective
from tests.references import converged_reference


@pytest.mark.parametrize(("rows", "width"), [(60, 200), (300, 40), (90, 90)])
@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_fit_matches_scikit_learn_on_badly_conditioned_features(rows, width, scale):
    random = np.random.default_rng(rows)
    factors = random.normal(size=(rows + 50, width)) * np.geomspace(10, 0.01, width)
    features = np.float32(scale * (factors @ random.normal(size=(width, width)) / width**0.5 + 5))
    labels, weights = factors[:rows, 1] + random.normal(0, 5, rows) > 2, random.integers(0, 3, rows)
    probe = jax.jit(jaxsep.fit_logistic)(features[:rows], labels, weights)
    expected = converged_reference(features[:rows], labels, weights).predict_proba(
        np.float64(features)
    )
    assert probe.converged
    np.testing.assert_allclose(probe.predict_proba(features), expected[:, 1], atol=3e-3)


@pytest.mark.parametrize("rows", [450, 700])
@pytest.mark.parametrize("huge", ["direction", "rows"])
def test_fit_copes_with_a_few_huge_components(rows, huge):
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, 480))
    labels = features[:, :9].sum(-1) + random.normal(size=rows) > 0
    if huge == "direction":
        features = 0.1 * features + 30 * np.outer(random.normal(size=rows), random.normal(size=480))
    else:
        features[-3:] *= 3000
    features = np.float32(features)
    probe, reference = jaxsep.fit_logistic(features, labels), converged_reference(features, labels)
    expected = reference.predict_proba(np.float64(features))[:, 1]
    np.testing.assert_allclose(probe.predict_proba(features), expected, atol=0.01)


def test_many_fits_all_end_at_the_optimum():
    """A solver that goes astray once in a hundred fits would spoil most runs."""
    random = np.random.default_rng(0)
    for _ in range(400):
        alike = np.tile(5 * random.normal(size=(20, 70)), (3, 1))  # as states of one token are
        features = np.float32(alike + 0.05 * random.normal(size=(60, 70)))
        labels = random.random(60) < 0.6
        probe = jaxsep.fit_logistic(features, labels)
        weights, centred = np.float64(probe.weights), np.float64(features) - probe.center[None]
        residuals = scipy.special.expit(np.float64(centred) @ weights + float(probe.bias)) - labels
        assert probe.converged
        np.testing.assert_allclose(-residuals @ np.float64(centred), weights, atol=5e-3)


def test_soft_labels_are_weighted_hard_ones():
    random = np.random.default_rng(0)
    features, soft = random.normal(size=(40, 3)), random.random(40)
    reference = converged_reference(
        np.tile(features, (2, 1)), np.repeat([1, 0], 40), np.r_[soft, 1 - soft]
    )
    found = jaxsep.fit_logistic(features, soft).predict_proba(features)
    np.testing.assert_allclose(found, reference.predict_proba(features)[:, 1], atol=1e-4)


def test_degenerate_fits_stay_finite():
    constant, varied = np.ones((8, 3)), np.random.default_rng(0).normal(size=(8, 3))
    probe = jaxsep.fit_logistic(constant, [1, 1, 0, 0, 0, 0, 0, 0])
    np.testing.assert_allclose(probe.predict_proba(constant), 0.25, atol=1e-5)
    assert (jaxsep.fit_logistic(varied, np.zeros(8)).predict_proba(varied) < 1e-3).all()


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([1, 2], [0, 1], "rows, D"),
        ([[1], [2]], [-1, 1], "between 0 and 1"),
        ([[1], [np.nan]], [0, 1], "finite"),
    ],
)
def test_bad_arguments(features, labels, message):
    with pytest.raises(jaxsep.InputError, match=message):
        jaxsep.fit_logistic(features, labels)


def test_related_rows_share_a_fold_and_folds_hold_as_a_run_grows():
    rows = [Question(str(n), f"Question {n}?", context=f"passage {n // 3}") for n in range(90)]
    rows += [Question("same", "question  0"), Question("link", "Question 4?", context="passage 9")]
    groups, numbers = folds.split(rows)
    assert groups[0] == groups[2] == groups[90] != groups[3] == groups[27] == groups[91]
    assert len(set(zip(groups, numbers, strict=True))) == len(set(groups)) == 29
    more = [Question(str(n), f"Another {n}?", context=f"passage {n}") for n in range(60)]
    assert folds.split(rows + more)[1][:92].tolist() == numbers.tolist()
    with pytest.raises(jaxsep.InputError, match="only 1 independent"):
        folds.split([Question(str(n), "The same?") for n in range(60)])


def test_questions_that_differ_in_punctuation_or_spacing_share_a_fold():
    plain = [Question(str(n), f"Who is number {n}, then?") for n in range(60)]
    twins = [Question(f"t{n}", f" who is “number{n}” then ？") for n in range(30)]  # noqa: RUF001
    groups, numbers = folds.split(plain + twins)
    assert (groups[:30] == groups[60:]).all()
    assert (numbers[:30] == numbers[60:]).all()
    assert numbers[30:60].tolist() == folds.split(plain)[1][30:].tolist()


def probe_for_fold(states, entropies, numbers, fold):
    design = training.Design.of(targets.high_entropy(entropies), numbers)
    logits = np.stack([training.fit_layer(states[:, n], design).inner_logits for n in range(12)])
    band = training.best_band(training.validation_auroc(logits, design)[fold])
    return (
        band,
        design.outer[fold].threshold,
        training.fit_band(states[:, band], design.outer[fold]).probe,
    )


def test_long_form_drops_middling_training_rows_and_never_a_whole_class():
    entropies, seen = np.arange(202.0), np.arange(202) <= 100
    split = targets.high_entropy(entropies, drop_middling=True)(seen)
    assert np.flatnonzero(seen & ~split.used).tolist() == list(range(56, 80))
    assert not split.used[~seen].any()
    tied = np.repeat([0.0, 2.3], [60, 142])
    assert targets.high_entropy(tied, drop_middling=True)(np.ones(202, bool)).used.all()


def test_the_band_finds_the_informative_layers():
    random = np.random.default_rng(0)
    states, entropies = random.normal(size=(100, 12, 6)), random.random(100)
    states[:, 4:9, 0] += 6 * entropies[:, None]
    assert probe_for_fold(states, entropies, np.arange(100) % 5, 0)[0] == slice(4, 9)


@pytest.mark.parametrize("fold", range(5))
def test_test_rows_cannot_change_their_probe(fold):
    random, numbers = np.random.default_rng(fold), np.arange(100) % 5
    states, entropies = random.normal(size=(100, 12, 6)), random.random(100)
    before = probe_for_fold(states, entropies, numbers, fold)
    tested = numbers == fold
    entropies[tested] = 5 * random.random(20)
    states[tested] = 50 * entropies[tested, None, None] * (np.arange(12) > 6)[:, None]
    after = probe_for_fold(states, entropies, numbers, fold)
    assert before[:2] == after[:2]
    jax.tree.map(np.testing.assert_array_equal, before[2], after[2])


@pytest.mark.parametrize("hardness", [1, 1e5])
def test_newton_reaches_the_optimum_or_hands_over(hardness):
    features, (labels, _) = arrays.states(300, 400, 20)
    random = np.random.default_rng(0)
    features = np.float32(features + hardness * np.outer(random.normal(size=300), np.eye(400)[0]))
    weights = random.integers(0, 3, 300).astype("f")
    centred = (features - weights @ features / weights.sum()) * (weights > 0)[:, None]
    with jax.default_matmul_precision("highest"):
        *_, converged = jax.jit(newton.solve)(centred, Objective(labels.astype("f"), weights))
    assert converged == (hardness == 1)
    expected = converged_reference(features, labels, weights).predict_proba(np.float64(features))
    found = jaxsep.fit_logistic(features, labels, weights).predict_proba(features)
    np.testing.assert_allclose(found, expected[:, 1], atol=3e-3)


@pytest.mark.parametrize("scale", [10, 20, 60, 200])
def test_a_first_step_that_makes_every_row_certain_is_not_convergence(scale):
    random = np.random.default_rng(0)
    features, labels = np.float32(scale * random.normal(size=(456, 576))), random.random(256) < 0.4
    expected = converged_reference(features[:256], labels).predict_proba(np.float64(features))
    found = jaxsep.fit_logistic(features[:256], labels).predict_proba(features)
    np.testing.assert_allclose(found, expected[:, 1], atol=3e-3)
