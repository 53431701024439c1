"""Slow, plain versions of what jaxsep does, on `transformers` and scikit-learn."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

STOPS = ("\n", "Question:", "Context:")


def forward(model, tokens):
    """Log-probabilities [T, V] and hidden states [layers, T, D] of one unpadded sequence."""
    with torch.no_grad():
        output = model(torch.tensor([list(map(int, tokens))]), output_hidden_states=True)
    return output.logits[0].log_softmax(-1).numpy(), torch.stack(output.hidden_states)[:, 0].numpy()


def cut(tokenizer, tokens, end_tokens, stops=STOPS):
    """(tokens drawn, tokens that hold the answer, its text), by decoding every prefix."""

    def text_of(count):
        kept = [t for t in tokens[:count] if t not in end_tokens]
        return tokenizer.decode(kept, skip_special_tokens=True).lstrip()

    def stop_in(text):
        return min((text.index(stop) for stop in stops if stop in text), default=None)

    counts = range(1, len(tokens) + 1)
    over = (n for n in counts if tokens[n - 1] in end_tokens or stop_in(text_of(n)) is not None)
    drawn = next(over, len(tokens))
    answer = text_of(drawn)[: stop_in(text_of(drawn))].rstrip()
    return drawn, next(n for n in range(drawn + 1) if text_of(n).startswith(answer)), answer


def check_answer(model, prompt, samples, number, atol, tracked=True):
    """Answer `number` of one prompt's `samples` against a forward pass without a cache."""
    drawn, length = int(samples.drawn[number]), int(samples.lengths[number])
    tokens = np.asarray(samples.tokens[number, :drawn])
    log_probs, hidden = forward(model, [*prompt, *tokens])
    steps = log_probs[len(prompt) - 1 :][: length or drawn]
    expected = np.zeros((2, samples.tokens.shape[-1]))
    expected[0, : len(steps)] = steps[np.arange(len(steps)), tokens[: len(steps)]]
    expected[1, : len(steps)] = -(np.exp(steps) * steps).sum(-1)
    np.testing.assert_allclose(samples.log_probs[number], expected[0], atol=atol)
    np.testing.assert_allclose(samples.entropies[number], expected[1], atol=10 * atol)
    if tracked:
        assert_states_close(samples.tbg, hidden[:, len(prompt) - 1], atol)
        assert_states_close(samples.slt[number], hidden[:, len(prompt) + length - 1], atol)
    return log_probs[len(prompt) - 1 : -1]


def assert_states_close(found, expected, tolerance):
    """Relative to each vector's largest value, since layers differ in scale by a thousand."""
    scale = np.abs(expected).max(-1, keepdims=True)
    found = np.asarray(found, np.float32).reshape(expected.shape)
    np.testing.assert_allclose(found / scale, expected / scale, atol=tolerance, rtol=0)


def greedy_clusters(samples, equivalent):
    founders, ids = [], []
    for sample in samples:
        matches = (n for n, f in enumerate(founders) if f == sample or equivalent(f, sample))
        ids.append(next(matches, len(founders)))
        if ids[-1] == len(founders):
            founders.append(sample)
    return ids


def left_padded(prompts):
    width = max(map(len, prompts))
    ids = np.array([[0] * (width - len(p)) + list(p) for p in prompts])
    return ids, np.array([[False] * (width - len(p)) + [True] * len(p) for p in prompts])


def converged_reference(features, labels, weights=None):
    """The better of two solvers: each fails on some badly conditioned problems."""
    features, labels = np.float64(features), np.asarray(labels)

    def objective(model):
        losses = np.logaddexp(0, np.where(labels, -1, 1) * model.decision_function(features))
        return (losses * (1 if weights is None else weights)).sum() + (model.coef_**2).sum() / 2

    solvers = ["newton-cg", "newton-cholesky"] if features.shape[1] < 500 else ["newton-cg"]
    with warnings.catch_warnings(action="ignore"):
        models = [
            LogisticRegression(solver=s, tol=1e-10, max_iter=300).fit(features, labels, weights)
            for s in solvers
        ]
    return min(models, key=objective)
