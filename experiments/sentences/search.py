"""Other forms of the sentence head, on the tuning rows of RAGTruth or of the model's paragraphs.

The model reads those rows again, since a run keeps only what the default form needs.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator

import numpy as np
from absl import flags
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

import jaxsep
from experiments.labelled.measuring import auroc_draws
from experiments.sentences import lookback, measuring, paragraphs, ragtruth
from jaxsep.cli.main import launch
from jaxsep.data.prompts import Prompt
from jaxsep.detector.ridge import fit_ridge
from jaxsep.runs.row import Row
from jaxsep.text.retrieval import keys
from jaxsep.training.bootstrap import Bootstrap
from jaxsep.training.sentence_fit import Sentences

Array = np.ndarray


def define_flags(values: flags.FlagValues) -> None:
    paragraphs.define_flags(values)
    flags.DEFINE_enum("of", "ragtruth", ["ragtruth", "paragraphs"], "Whose run it is.", values)
    about = "Try attention's share on the prompt instead, on this task of RAGTruth."
    flags.DEFINE_string("lookback", None, about, values)


def _pools(model: jaxsep.LanguageModel, rows: list[Row]) -> Iterator[dict[str, Array]]:
    """Yields each sentence's states under each way of pooling its tokens."""
    prompts = (Prompt(x.prompt, x.prompt_tokens, tuple(x.tokens[0][: x.lengths[0]])) for x in rows)
    responses = model.generate(jaxsep.Request(x, keep_token_states=True) for x in prompts)
    for row, response in zip(rows, responses, strict=True):
        every = np.array(response.answers[0].token_states)
        for own in (slice(*x["tokens"]) for x in row.sentences):
            states, surprisals = every[own, 0, 0], -np.array(row.log_probs[0][own])
            is_new = ~np.isin(row.tokens[0][own], row.prompt_tokens)
            yield {
                "Tokens weighted by surprisal": np.average(states, 0, surprisals + 0.02),
                "Tokens that the prompt lacks": np.average(states, 0, is_new + 0.05),
                "The largest value over tokens": states.max(0),
                "The last token": states[-1],
            }


def _token_features(rows: list[Row]) -> Iterator[list[float]]:
    """Yields the worst surprisal and entropy, the length, and the new tokens' and pairs' shares."""
    for row in rows:
        pairs = set(itertools.pairwise(row.prompt_tokens))
        is_new = [
            x not in pairs for x in itertools.pairwise(row.prompt_tokens[-1:] + row.tokens[0])
        ]
        for own in (slice(*x["tokens"]) for x in row.sentences):
            yield [
                np.log1p(-min(row.log_probs[0][own])),
                max(row.entropies[0][own]),
                np.log(own.stop - own.start),
                1 - np.isin(row.tokens[0][own], row.prompt_tokens).mean(),
                float(np.mean(is_new[own])),
            ]


def _unrepeated(rows: list[Row]) -> Iterator[float]:
    """Yields the share of a sentence's words, of those that the prompt lacks, that samples lack."""
    for row in rows:
        said = [keys(sample) for sample in row.samples]
        for sentence in row.sentences:
            new = keys(row.answer[sentence["start"] : sentence["end"]]) - keys(row.question)
            yield float(np.mean([len(new - x) / len(new) for x in said])) if new else 0.5


def _ridge(states: Array, extras: Array, labels: Array, groups: Array, used: Array) -> Array:
    fit = fit_ridge(states[used], extras[used], labels[used], groups=groups[used])
    return fit.predict(states, extras)


def _network(states: Array, extras: Array, labels: Array, _: Array, used: Array) -> Array:
    inputs = np.column_stack([scale(states) / 8, scale(extras)])
    network = MLPRegressor(hidden_layer_sizes=64, alpha=3, max_iter=30, random_state=0)
    return network.fit(inputs[used], labels[used]).predict(inputs)


def _forms(
    values: flags.FlagValues, own: Sentences, chosen: Array
) -> Iterator[tuple[str, Callable[..., Array], Array, Array]]:
    """Yields each form's name, learner, states and extras. The default comes first."""
    run, layer = own.run, own.run.layers[-2]
    states, extras = run.sentence_states(layer)[chosen], np.log1p(own.surprisals)[chosen, None]
    rows = [row for row, x in zip(run.rows, own.by_row(chosen), strict=True) if x.any()]
    yield f"The mean state at layer {layer}, and surprisal", _ridge, states, extras
    if values.lookback:
        shares = lookback.shares(jaxsep.load_model(values.model), rows)
        yield "Attention's share on the prompt", _ridge, shares, extras
        yield "The mean state with that share", _ridge, np.column_stack([states, shares]), extras
        return
    yield "Without states", _ridge, 0 * states[:, :1], extras
    yield "Without surprisal", _ridge, states, extras[:, :0]
    yield (
        "With five more features of the tokens",
        _ridge,
        states,
        np.hstack([extras, list(_token_features(rows))]),
    )
    yield "A network with 64 hidden units", _network, states, extras
    for other in sorted(set(run.layers) - {layer}):
        yield f"Layer {other}", _ridge, run.sentence_states(other)[chosen], extras
    pools = list(_pools(jaxsep.LanguageModel(values.model, layers=[layer]), rows))
    for name in pools[0]:
        yield name, _ridge, np.array([x[name] for x in pools]), extras


def main(values: flags.FlagValues) -> None:
    if values.of == "ragtruth":
        bench = ragtruth.benchmark(values)
        own, chosen = bench.sentences, bench.is_tuning & bench.is_real
        chosen &= bench.tasks == values.lookback if values.lookback else True
        measure = functools.partial(bench.mean_auroc, counted=chosen)
    else:
        own, grades, chosen = paragraphs.graded(values)
        counted = chosen & ~np.isnan(grades)
        measure = functools.partial(
            auroc_draws, Bootstrap(own.groups), grades == 1, counted=counted
        )
    folds, scores = own.folds[chosen], {}
    forms = [(*form, own.labels[chosen]) for form in _forms(values, own, chosen)]
    if values.of == "paragraphs":
        labels = (own.labels + list(_unrepeated(own.run.rows)))[chosen] / 2
        forms.append(("Labels that also count the words that samples lack", *forms[0][1:4], labels))
        forms.append(("Learning from echoes too", *forms[0][1:4], own.evidence[chosen]))
    for name, learn, *inputs in forms:
        known = own.is_claim[chosen] & ~np.isnan(inputs[-1])
        by_fold = [
            learn(*inputs, own.groups[chosen], known & (folds != n)) for n in range(folds.max() + 1)
        ]
        scores[name] = np.zeros(len(chosen))
        scores[name][chosen] = np.choose(folds, by_fold)
    measuring.print_paired(f"{chosen.sum():,} sentences", scores, {"AUROC": measure})


if __name__ == "__main__":
    launch("python -m experiments.sentences.search", sys.modules[__name__], sys.argv[1:])
