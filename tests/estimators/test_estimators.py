"""The estimators, against references that follow their papers' formulas loop by loop."""

import collections
import itertools
import json
import math

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import jaxsep
from jaxsep.estimators.table import ESTIMATORS, FREE
from jaxsep.semantics.entailment import NliJudge
from tests.commands import refusal, succeed


def undirected(similarities):
    return (np.asarray(similarities) + np.transpose(similarities)) / 2


def degree(similarities):
    count, degrees = len(similarities), np.diag(undirected(similarities).sum(1))
    return np.trace(count * np.eye(count) - degrees) / count**2


def eigenvalue(similarities):
    weights = undirected(similarities)
    scale = np.diag(weights.sum(1) ** -0.5)
    laplacian = np.eye(len(weights)) - scale @ weights @ scale
    return sum(max(0, 1 - x) for x in scipy.linalg.eigvalsh(laplacian))


def kernel_entropy(similarities):
    weights = 2 * undirected(similarities)
    heat = scipy.linalg.expm(-0.3 * (np.diag(weights.sum(1)) - weights))
    density = heat / np.sqrt(np.outer(heat.diagonal(), heat.diagonal())) / len(heat)
    return scipy.stats.entropy(np.maximum(scipy.linalg.eigvalsh(density), 0))


def sentence_sar(log_likelihoods, similarities):
    weights, chances = undirected(similarities), np.exp(log_likelihoods)
    lent = [
        sum(weights[i, j] * chances[j] for j in range(len(chances)) if j != i)
        for i in range(len(chances))
    ]
    return np.mean(-np.log(chances + np.array(lent) / 0.001))


def sar(log_probs, relevances, similarities):
    means = [np.average(x, weights=w) for x, w in zip(log_probs, relevances, strict=True)]
    return sentence_sar(means, similarities)


def eigenscore(states):
    count, width = np.shape(states)
    covariance = np.array(states) @ (np.eye(width) - 1 / width) @ np.transpose(states)
    return np.linalg.slogdet(covariance + 0.001 * np.eye(count))[1] / count


@pytest.mark.parametrize("seed", range(3))
def test_kernels_match_their_formulas_in_batches_with_padding(seed):
    random, shape = np.random.default_rng(seed), (2, 3, 7)
    edges = np.maximum(random.random((*shape, 7)) ** 4, np.eye(7))
    where = random.random(shape) < 0.7
    where[..., 3] = True
    log_probs, relevances = -3 * random.random((*shape, 5)), random.random((*shape, 5))
    # As in a real model, states are long vectors, and samples repeat.
    states = 30 * random.standard_normal((*shape, 40))[:, :, [0, 0, 1, 1, 1, 2, 3]]
    states = states.astype(np.float32).astype(float)
    spoiled = np.where(where[..., None] & where[..., None, :], edges, np.nan)
    found = {
        degree: jax.jit(jaxsep.degree_score)(spoiled, where),
        eigenvalue: jax.vmap(jaxsep.eigenvalue_score)(spoiled, where),
        kernel_entropy: jaxsep.kernel_language_entropy(spoiled, where),
    }
    sars = jax.jit(jaxsep.sar)(log_probs, relevances, spoiled, where)
    long_ones = jaxsep.sentence_sar(50 * log_probs.sum(-1), spoiled, where)
    spreads = jax.jit(jaxsep.eigenscore)(states, where)
    cocoas = jax.jit(jaxsep.cocoa)(-log_probs[..., 0, 0], edges[..., 0], where)
    for at in np.ndindex(shape[:2]):
        real = where[at]
        own = edges[at][np.ix_(real, real)]
        for reference, values in found.items():
            assert values[at] == pytest.approx(reference(own), abs=2e-4)
        tokens = log_probs[at][real]
        assert sars[at] == pytest.approx(sar(tokens, relevances[at][real], own), abs=1e-4)
        assert long_ones[at] == pytest.approx(sentence_sar(50 * tokens.sum(-1), own), rel=1e-5)
        assert spreads[at] == pytest.approx(eigenscore(states[at][real]), abs=1e-3)
        distance = np.mean([1 - x for x in edges[at][real, 0]])
        assert cocoas[at] == pytest.approx(-log_probs[at][0, 0] * distance, abs=1e-5)


def test_graph_scores_count_clean_clusters():
    ids = np.array([0, 0, 0, 1, 1, 2])
    same = ids[:, None] == ids[None]
    assert jaxsep.eigenvalue_score(same) == pytest.approx(3, abs=1e-5)
    assert jaxsep.degree_score(same) == pytest.approx(1 - 14 / 36)
    # Given time, heat evens out within each cluster, which leaves semantic entropy.
    assert jaxsep.kernel_language_entropy(same, time=20) == pytest.approx(
        float(jaxsep.discrete_semantic_entropy(ids)), abs=1e-3
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxsep.degree_score(np.ones((2, 3))),
        lambda: jaxsep.eigenvalue_score(np.eye(3), [True]),
        lambda: jaxsep.sentence_sar([-1.0], np.eye(3)),
        lambda: jaxsep.sar(np.ones((3, 2)), np.ones((3, 4)), np.eye(3)),
        lambda: jaxsep.cocoa([1.0, 2.0], [0.5, 0.5]),
        lambda: jaxsep.eigenscore([1.0, 2.0]),
    ],
)
def test_kernels_refuse_shapes_that_do_not_fit(call):
    with pytest.raises(jaxsep.InputError, match="Expected"):
        call()


def overlap(premise, hypothesis):
    """A judge that is easy to follow: the share of a hypothesis's words that the premise has."""
    given, claimed = (set(text.split()[1:]) for text in (premise, hypothesis))
    return len(given & claimed) / max(len(claimed), 1)


def saved_rows(count, seed=0):
    random, words = np.random.default_rng(seed), [" ash", " elm", " oak", " yew"]

    def row():
        sizes = random.integers(1, 4, random.integers(3, 7))
        tokens = [random.choice(words, size).tolist() for size in sizes]
        log_probs = [(-2 * random.random(size)).tolist() for size in sizes]
        texts = ["".join(x).strip() for x in tokens]
        return {
            "question": "Which?",
            "answer": texts[0],
            "answer_log_probs": log_probs[0],
            "samples": texts[1:],
            "tokens": tokens[1:],
            "log_probs": log_probs[1:],
            "sample_states": random.standard_normal((len(sizes) - 1, 9)).tolist(),
        }

    return [row() for _ in range(count)]


def test_saved_samples_get_each_score_and_each_pair_is_read_once():
    def similarity(first, second):
        return overlap(f"Which? {first}", f"Which? {second}")

    def counted(*pair):
        asked[pair] += 1
        return overlap(*pair)

    rows, asked = saved_rows(70), collections.Counter()
    found = jaxsep.entropy(rows, counted, scores="all", clustering="entailment")
    assert set(asked.values()) == {1}
    plain = jaxsep.entropy(rows, overlap, clustering="entailment")
    assert set(found[0]) - set(plain[0]) == set(ESTIMATORS) - {*FREE, "p_true"}
    for row, without in zip(found, plain, strict=True):
        assert without.items() <= row.items()
        edges = [[similarity(x, y) for y in row["samples"]] for x in row["samples"]]
        relevances = [
            [
                max(1 - similarity("".join(own[:n] + own[n + 1 :]), "".join(own)), 1e-6)
                for n in range(len(own))
            ]
            for own in row["tokens"]
        ]
        near = [similarity(x, row["answer"]) + similarity(row["answer"], x) for x in row["samples"]]
        expected = {
            "degree": degree(edges),
            "eigenvalue": eigenvalue(edges),
            "kernel_language_entropy": kernel_entropy(edges),
            "sar": sar(row["log_probs"], relevances, edges),
            "sentence_sar": sentence_sar(list(map(np.mean, row["log_probs"])), edges),
            "cocoa": -sum(row["answer_log_probs"]) * (1 - np.mean(near) / 2),
            "eigenscore": eigenscore(row["sample_states"]),
            "log_likelihood_worst": -min(row["answer_log_probs"]),
            "log_likelihood_mean": -np.mean(row["answer_log_probs"]),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=2e-4)


def test_values_and_refusals_are_settled_without_the_judge():
    rows = [
        {"question": "How far?", "samples": ["2 km", "2,000 metres", "3 km", "I don't know."]},
        {"question": "How far?", "samples": ["I don't know.", "I'm not sure."]},
    ]
    found = jaxsep.entropy(rows, lambda *_: pytest.fail("asked"), scores=["eigenvalue"])
    assert [row["eigenvalue"] for row in found] == [pytest.approx(3, abs=1e-5), None]


def test_references_under_the_name_answer_are_passed_over():
    row = {"question": "Which?", "samples": ["ash", "ash"], "answer": {"aliases": ["elm"]}}
    assert jaxsep.entropy([row], overlap, scores="all")[0]["degree"] == 0


def test_a_choices_own_tokens_serve_sar():
    def choice(tokens, log_probs):
        content = [{"token": x, "logprob": y} for x, y in zip(tokens, log_probs, strict=True)]
        return {"message": {"content": "".join(tokens)}, "logprobs": {"content": content}}

    (row,) = saved_rows(1)
    choices = list(map(choice, row["tokens"], row["log_probs"], strict=True))
    found = jaxsep.entropy([row, {"question": "Which?", "choices": choices}], overlap, scores="sar")
    assert found[0]["sar"] == found[1]["sar"]


def test_the_command_reads_a_models_probabilities(nli, tmp_path, monkeypatch):
    rows, read = saved_rows(5), []
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    judge, encode = jaxsep.load_judge(str(nli)), NliJudge.encode
    job = "entropy", "--data", tmp_path / "a.jsonl", "--nli", nli, "--clustering=entailment"
    plain = succeed(*job).records
    monkeypatch.setattr(NliJudge, "encode", lambda self, x: read.extend(x) or encode(self, x))
    found = succeed(*job, "--scores", "Degree", "--scores=kernel_language_entropy").records
    assert len(read) == len(set(read))
    for row, without in zip(found, plain, strict=True):
        texts = [f"Which? {x}" for x in row["samples"]]
        pairs = list(itertools.product(texts, texts))
        chances = dict(zip(judge.labels, judge.probabilities(pairs).T, strict=True))
        edges, weights = (
            np.where([x == y for x, y in pairs], 1, own).reshape(len(texts), -1)
            for own in (chances["entailment"], chances["entailment"] + chances["neutral"] / 2)
        )
        assert row["degree"] == pytest.approx(degree(edges), abs=1e-4)
        assert row["kernel_language_entropy"] == pytest.approx(kernel_entropy(weights), abs=1e-3)
        assert row["cluster_ids"] == without["cluster_ids"]
        assert math.isfinite(row["semantic_entropy"])


@pytest.mark.parametrize(
    ("scores", "count", "cause"),
    [
        ("degre", 2, "Is it degree?"),
        ("cocoa", 2, "needs `answer_log_probs`"),
        ("eigenscore", 2, "needs `sample_states`"),
        ("degree", 101, "at most 100"),
    ],
)
def test_a_score_that_the_rows_cannot_give_is_refused_at_once(tmp_path, scores, count, cause):
    (tmp_path / "a.jsonl").write_text(json.dumps({"question": "Why?", "samples": ["So"] * count}))
    job = "--data", tmp_path / "a.jsonl", "--nli", tmp_path / "absent", "--scores", scores
    assert cause in refusal("entropy", *job)
