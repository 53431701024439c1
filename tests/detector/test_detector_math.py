"""The detector's regression, calibration and guarantee, against independent references."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.stats
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, Ridge

import jaxsep
from jaxsep.detector import abstention, calibration, evidence
from jaxsep.detector.familiarity import fit_familiarity
from jaxsep.detector.head import Head
from jaxsep.detector.ridge import PENALTIES, fit_ridge
from jaxsep.runs.row import Row
from jaxsep.training.deployment import guarantee_trials


def ridge_reference(states, extras, target, penalty, kept=slice(None)):
    """A function that predicts. Extras are stretched until the penalty cannot reach them."""
    spread = np.where(states.std(0) > 0, states.std(0), 1) * np.sqrt(states.shape[1])

    def joined(states, extras):
        return np.column_stack([states / spread, 1e5 * extras])

    model = Ridge(penalty, solver="svd").fit(joined(states, extras)[kept], target[kept])
    return lambda *inputs: model.predict(joined(*inputs))


@pytest.mark.parametrize(("rows", "width", "noise"), [(40, 6, 0.1), (40, 6, 3), (25, 70, 0.5)])
def test_ridge_matches_scikit_learn_with_the_penalty_that_brute_force_picks(rows, width, noise):
    random = np.random.default_rng(rows)
    states = random.normal(size=(rows + 9, 3)) @ random.normal(size=(3, width))
    states = (states + random.normal(size=states.shape)) * np.geomspace(1, 1e3, width) + 50
    states[:, 1] = 7
    extras = random.random((rows + 9, 2))
    target = states[:, 0] / 4 + extras[:, 0] + noise * random.normal(size=rows + 9)
    train = states[:rows], extras[:rows], target[:rows]

    def left_out_error(penalty):
        fits = (ridge_reference(*train, penalty, np.arange(rows) != n) for n in range(rows))
        return sum((fit(states, extras)[n] - target[n]) ** 2 for n, fit in enumerate(fits))

    expected = ridge_reference(*train, min(PENALTIES, key=left_out_error))(states, extras)
    np.testing.assert_allclose(fit_ridge(*train).predict(states, extras), expected, atol=1e-5)


def test_the_head_is_pure_and_refuses_other_shapes():
    random = np.random.default_rng(0)
    center, weights = random.normal(size=(2, 2, 5))
    head, states = Head(center, weights, 0.7, 0.1, 2.0, -1.0), random.normal(size=(4, 3, 2, 5))
    surprisal = 9 * random.random((4, 3))
    score = ((states - center) * weights).sum((2, 3)) + 0.7 * np.log(1 + surprisal) + 0.1
    for risk in (head.risk, jax.jit(head.risk), jax.vmap(head.risk)):
        np.testing.assert_allclose(risk(states, surprisal), expit(2 * score - 1), atol=1e-5)
    each = slice(jax.device_count())
    found = jax.pmap(head.risk)(states[each], surprisal[each])
    np.testing.assert_allclose(found, expit(2 * score[each] - 1), atol=1e-5)
    found = jax.jit(Head.risk)(head, states[0, 0], surprisal[0, 0])
    assert found == pytest.approx(expit(2 * score[0, 0] - 1), abs=1e-5)
    with pytest.raises(jaxsep.InputError, match="Expected states"):
        head.risk(states[..., :1, :], surprisal)


def test_calibration_matches_scikit_learn_and_never_turns_the_order_round():
    random = np.random.default_rng(1)
    scores = 0.01 * random.normal(size=1000) + 3
    labels, used = random.random(1000) < expit(150 * (scores - 3) + 1), np.arange(1000) < 900
    slope, intercept = calibration.platt(scores, labels, used)
    reference = LogisticRegression(C=1e9).fit(100 * scores[used, None] - 300, labels[used])
    risks = expit(slope * scores + intercept)
    expected = reference.predict_proba(100 * scores[:, None] - 300)[:, 1]
    np.testing.assert_allclose(risks, expected, atol=0.01)
    observed, predicted = calibration_curve(labels, risks**2, n_bins=10, strategy="quantile")
    error = calibration.calibration_error(risks**2, labels)
    assert error == pytest.approx(np.abs(observed - predicted).mean())

    slope, intercept = calibration.platt(-scores, labels)
    assert (slope, expit(intercept)) == (0, pytest.approx(labels.mean(), abs=0.005))
    assert np.isfinite(calibration.platt(scores, scores > 3)).all()


def test_no_row_calibrates_its_own_risk():
    random = np.random.default_rng(2)
    scores, folds, known = random.normal(size=1000), np.arange(1000) % 5, np.ones(1000, bool)
    labels = random.random(1000) < expit(scores)
    before, after = (
        calibration.held_out_risks(scores, y, known, folds) for y in (labels, labels | (folds == 3))
    )
    np.testing.assert_allclose(before[folds == 3], after[folds == 3], atol=1e-6)
    assert (after > before + 0.01)[folds != 3].mean() > 0.9


@pytest.mark.parametrize(
    "chance",
    [
        lambda x: np.full_like(x, 0.201),  # no threshold is safe, and each nearly is
        lambda x: 0.6 * x,
        lambda x: 0.2 + 0.2 * np.sin(25 * x),  # the order is no guide
        lambda x: np.where(x < 0.3, 0.0, 0.5),
    ],
)
@pytest.mark.parametrize("rows", [200, 2000])
def test_the_guarantee_holds_as_often_as_it_promises(chance, rows):
    random, grid = np.random.default_rng(rows), np.linspace(0, 1, 10_001)
    broken = 0
    for _ in range(400):
        scores = random.random(rows)
        wrong = random.random(rows) < chance(scores)
        found = abstention.safe_threshold(scores, wrong, 0.2, 0.9)
        broken += found is not None and chance(grid[grid <= found]).mean() > 0.2
    assert broken <= 40


def test_the_threshold_is_the_last_that_an_exact_binomial_test_passes():
    scores = np.repeat(np.arange(20.0), 100)  # ties must stay together
    wrong = scores >= 12
    found = abstention.guarantee(scores + 1e6, wrong, 0.23, 0.9)
    # Each score has about 90 tested rows.
    p_values = [scipy.stats.binomtest(90 * (n - 12), 90 * n, 0.23, "less").pvalue for n in (15, 16)]
    assert p_values[0] < 0.02 < 0.9 < p_values[1]
    assert found.answered == 15 / 20
    assert abstention.guarantee(scores, wrong, 0.5, 0.9).answered == 1
    for rate, errors in ((0.2, ~wrong), (0.001, wrong)):  # even none in 1,080 proves too little
        with pytest.raises(jaxsep.InputError, match="No threshold keeps errors to"):
            abstention.guarantee(scores, errors, rate, 0.9)


def test_the_trials_catch_a_threshold_without_a_margin(monkeypatch):
    random = np.random.default_rng(3)
    scores = random.random(1000)
    wrong = random.random(1000) < scores
    honest = {x["max_error"]: x for x in guarantee_trials(scores, wrong)}
    assert min(x["held"] for x in honest.values()) >= 0.9
    assert 0.2 < honest[0.2]["answered"] < 0.4
    monkeypatch.setattr(abstention, "bdtr", lambda errors, n, rate: 1.0 * (errors > rate * n))
    assert min(x["held"] for x in guarantee_trials(scores, wrong)) < 0.75


@pytest.mark.parametrize(
    ("answer", "samples", "expected"),
    [
        ("Jane Austen", ["austen.", "Jane Austen", "Eliot", ""], [0.5, 0.5]),
        ("", ["", "", "", "Eliot"], [1, 0.25]),
        ("A", ["A", "a.", "The", "B"], [0.5, 0.5]),
        ("15", ["15.0", "fifteen", "1.5", "<think>15"], [0.5, 0.75]),
        ("I don't know.", ["I don't know."] * 4, [1, 0]),
    ],
)
def test_disagreement_is_the_share_of_samples_that_say_something_else(answer, samples, expected):
    blank = dict.fromkeys(field.name for field in dataclasses.fields(Row))
    row = Row(
        **blank
        | {
            "question": "Which?",
            "answer": answer,
            "samples": samples,
            "semantic_entropy": np.log(2),
        }
    )
    found = [
        evidence.disagreement(row, {"long_form": False, "grader": x}) for x in ("values", "f1")
    ]
    assert found == expected
    assert evidence.disagreement(row, {"long_form": True}) == pytest.approx(0.5)


def test_ridge_leaves_whole_groups_out():
    random = np.random.default_rng(0)
    groups = random.integers(0, 12, 60)
    states = random.normal(size=(12, 30))[groups] + 0.1 * random.normal(size=(60, 30))
    extras, target = random.normal(size=(60, 1)), random.normal(size=12)[groups]
    scaled = (states - states.mean(0)) / states.std(0) / np.sqrt(30)
    design = np.column_stack([scaled, extras, np.ones(60)])

    def by_brute_force(penalty):
        errors = []
        for own in (groups == n for n in set(groups)):
            gram = design[~own].T @ design[~own] + np.diag([penalty] * 30 + [0, 0])
            weights = np.linalg.solve(gram, design[~own].T @ target[~own])
            errors += list(target[own] - design[own] @ weights)
        return np.mean(np.square(errors))

    fit = fit_ridge(states, extras, target, [0.1, 1, 10, 100], groups)
    assert fit.error == pytest.approx(min(map(by_brute_force, [0.1, 1, 10, 100])), rel=1e-5)
    # Each row's twins give its label away, so leaving one row out is far too hopeful.
    assert fit_ridge(states, extras, target).error < fit.error / 10


def test_familiarity_passes_its_own_kind_and_marks_another():
    random = np.random.default_rng(0)
    directions, mean = random.normal(size=(5, 40)), random.normal(size=40)

    def states(count, noise=0.3):
        own = mean + random.normal(size=(count, 5)) @ directions
        return (own + noise * random.normal(size=(count, 40))).reshape(count, 2, 20)

    lengths = random.integers(1, 10, 1000)
    fit = fit_familiarity([3, 7], states(1000), lengths, np.arange(1000) % 5)
    assert np.mean(fit.novelty(states(4000), 9) >= 1) == pytest.approx(0.03, abs=0.015)
    assert np.mean(fit.novelty(states(500, noise=1.5)) >= 1) > 0.95
    assert np.all(fit.novelty(states(9), 30) >= 1)
    wider = fit.widened(fit.novelty(states(500, noise=1.5)))
    assert np.mean(fit.novelty(states(4000, noise=1.5)) >= wider.limit) < 0.06
