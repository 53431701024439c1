"""The step, under `sample` and under the scheduler."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
import transformers

import jaxsep
from jaxsep.models import lanes
from jaxsep.models.attention import KeyValue, PrefixCache, attend_after_prefix
from jaxsep.models.decoder import Sites
from jaxsep.sampling import engine, scoring
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.choice import Choice, top_k
from jaxsep.sampling.packing import Packer, Prompt
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.state import Decoding
from jaxsep.sampling.stopping import answer_texts, end_token_table
from tests import references, tiny


def decoding_for(model, new_tokens, samples, choice=None):
    sites = Sites.of(model.config, ["hidden"], None)
    return Decoding(new_tokens, samples, choice or Choice(), sites, greedy_first=True, tracked=1)


def seeded(prompts):
    return [Prompt(np.int32(tokens), np.uint32([7, sum(tokens)])) for tokens in prompts]


def in_order(finished):
    return [samples for _, samples in sorted(finished, key=lambda entry: entry[0])]


def run_engine(model, prompts, stop, new_tokens, samples, choice=None):
    decoding = decoding_for(model, new_tokens, samples, choice)
    return in_order(engine.generate(model, seeded(prompts), stop, decoding))


def demo_prompts(count):
    tokenizer = tiny.byte_tokenizer()
    return [tokenizer.encode(f"Question: {q.question}\nAnswer:") for q in tiny.QUESTIONS[:count]]


@pytest.fixture(scope="module")
def model(llama):
    return jaxsep.load_model(llama, "float32")


def test_every_answer_matches_the_reference_under_frequent_stops(llama, model):
    tokenizer, prompts = tiny.byte_tokenizer(), demo_prompts(80)
    letters = [
        f"{first}{second}" for first in "aeinorst" for second in "abcdefghijklmnopqrstuvwxyz "
    ]
    stop = jaxsep.stop_table(model.config, tokenizer, letters)
    found = run_engine(model, prompts, stop, 6, 2, Choice(top_k=3))
    cases = set()
    for prompt, samples in zip(prompts, found, strict=True):
        for number in range(3):
            tokens = samples.tokens[number].tolist()
            drawn, length, text = references.cut(
                tokenizer, tokens, model.config.end_tokens, letters
            )
            if "\ufffd" not in tokenizer.decode(tokens):  # a broken character decodes unsteadily
                assert (samples.drawn[number], samples.lengths[number]) == (drawn, length)
                assert answer_texts(tokenizer, model.config, [tokens[:drawn]], letters) == [text]
            steps = references.check_answer(
                tiny.reference(llama), prompt, samples, number, 2e-4, number == 0
            )
            if number == 0:
                assert steps.argmax(-1).tolist() == tokens[: len(steps)]
                cases.add(
                    min(len(steps) - samples.lengths[0], 2) if samples.lengths[0] else "empty"
                )
    # The last token held the stop, came just before it, or came before a stop of several tokens.
    assert cases == {0, 1, 2, "empty"}


def test_a_cramped_cache_gives_the_same_answers(model):
    """Four rows, and a pool so small that answers are evicted all the time."""
    prompts, stop = demo_prompts(12), end_token_table(model.config)
    decoding = decoding_for(model, 16, 5, Choice(top_k=3))
    cramped = Capacity(
        width=4, slots=3, pool=3 * 64 + 16 + 4, prefix_tokens=32, prompt_tokens=64,
        pack_rows=2, pack_tokens=64, pack_prompts=3, steps=3,
    )  # fmt: skip
    packer = Packer(seeded(prompts), range(len(prompts)), 2, 16, cramped)
    found = in_order(engine.Scheduler(model, stop, decoding, packer, Prefix()).run())
    expected = in_order(engine.generate(model, seeded(prompts), stop, decoding))
    for ours, theirs in zip(found, expected, strict=True):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), ours, theirs)


def test_answers_that_agree_share_a_row(model):
    decoding = decoding_for(model, 8, 10, Choice(top_k=1))
    prompts = seeded(demo_prompts(4))
    ((members, work),) = engine.workloads(model.config, prompts, decoding, 4, (1, 1))
    packer = Packer(prompts, members, work.prefix, 8, Capacity.plan(work))
    stop = end_token_table(model.config)
    status = engine.Scheduler(model, stop, decoding, packer, Prefix())._admit()
    assert 0 < status.waiting[0] == status.busy.sum() <= 4


def test_a_long_prefix_is_read_in_rows_and_a_kept_one_only_where_it_is_new(
    llama, model, monkeypatch
):
    story = [token for prompt in demo_prompts(14) for token in prompt]
    decoding, stop = decoding_for(model, 4, 1), end_token_table(model.config)
    starts, pack_of, prefix = [], Packer.prefix, Prefix()
    monkeypatch.setattr(Packer, "prefix", lambda self, at: starts.append(at) or pack_of(self, at))
    for prompt, expected in (
        (story[:101], [0, 32, 64]),  # the last 32 are read as the prompt's own
        (story[:181], [69, 101, 133]),  # in a larger cache
        ([*story[:110], 7, 8], []),
        ([*story[:90], *range(7, 47)], [90]),
    ):
        starts.clear()
        ((_, found),) = engine.generate(model, seeded([prompt]), stop, decoding, prefix=prefix)
        references.check_answer(tiny.reference(llama), prompt, found, 0, 2e-4)
        assert starts == expected


@pytest.mark.parametrize("mesh", [None, (2, 2)][: jax.device_count() // 4 + 1])
def test_written_answers_are_scored_as_the_reference_scores_them(llama, mesh):
    model, random = jaxsep.load_model(llama, "float32", mesh=mesh), np.random.default_rng(0)
    start = random.integers(3, 300, 300).tolist()
    prompts = [
        prompt._replace(given=n % 5)
        for n, prompt in enumerate(seeded([start + p for p in demo_prompts(23)]))
    ]
    found = in_order(scoring.score(model, prompts, decoding_for(model, 1, 0)))
    for (tokens, _, given), scored in zip(prompts, found, strict=True):
        log_probs, hidden = references.forward(tiny.reference(llama), tokens)
        steps = log_probs[-1 - given : -1]
        expected = steps[np.arange(given), tokens[len(tokens) - given :]]
        np.testing.assert_allclose(scored.log_probs, expected, atol=3e-4)
        np.testing.assert_allclose(scored.entropies, -(np.exp(steps) * steps).sum(-1), atol=2e-3)
        references.assert_states_close(scored.tbg, hidden[:, -1 - given], 3e-4)
        references.assert_states_close(scored.slt, hidden[:, -1], 3e-4)


def test_samples_depend_on_the_prompt_and_its_key_alone(model):
    prompts, stop = demo_prompts(20), end_token_table(model.config)
    prompts.append(prompts[0] * 8)  # long enough to run apart
    together = run_engine(model, prompts, stop, 8, 4)
    apart = run_engine(model, prompts[::-3], stop, 8, 4)
    np.testing.assert_array_equal([s.tokens for s in together[::-3]], [s.tokens for s in apart])
    keys = np.stack([prompt.seed for prompt in seeded(prompts)])
    direct = jaxsep.sample(
        model, keys, *references.left_padded(prompts), max_new_tokens=8, num_samples=4
    )
    np.testing.assert_array_equal(direct.tokens, [s.tokens[1:] for s in together])
    assert len({str(tokens) for tokens in direct.tokens[1]}) > 1


def test_sample_runs_under_jit_and_gives_the_states_of_every_answer(llama, model):
    prompts = demo_prompts(3)
    sample = jax.jit(lambda *a: jaxsep.sample(*a, max_new_tokens=7, num_samples=3, layers=None))
    found = sample(model, jax.random.PRNGKey(0), *references.left_padded(prompts))
    assert (found.tokens.shape, found.slt.shape) == ((3, 3, 7), (3, 3, 4, 64))
    for row, prompt in enumerate(prompts):
        samples = jax.tree.map(lambda x, row=row: x[row], found)
        for number in range(3):
            references.check_answer(tiny.reference(llama), prompt, samples, number, 2e-4)


def test_sample_with_64_bit_types_enabled(model):
    arguments = model, jax.random.key(0), demo_prompts(1)
    with jax.enable_x64():
        found = jaxsep.sample(*arguments, max_new_tokens=3, num_samples=2, layers=[1])
    expected = jaxsep.sample(*arguments, max_new_tokens=3, num_samples=2, layers=[1])
    np.testing.assert_array_equal(found.tokens, expected.tokens)


def exact_distribution(log_probs, temperature, top_k, top_p):
    scores = torch.tensor(log_probs)[None] / temperature
    scores = transformers.TopKLogitsWarper(top_k or len(log_probs))(None, scores)
    return transformers.TopPLogitsWarper(top_p)(None, scores).double().softmax(-1)[0].numpy()


def assert_drawn_from(tokens, chances):
    counts = np.bincount(tokens, minlength=len(chances))
    assert counts[chances == 0].sum() == 0
    common = chances * len(tokens) >= 5
    observed, expected = counts[common], chances[common] * len(tokens)
    if (rest := len(tokens) - expected.sum()) > 1e-6:
        observed, expected = [*observed, len(tokens) - observed.sum()], [*expected, rest]
    assert len(expected) > 2
    assert scipy.stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("choice", [Choice(), Choice(0.6, 5, 1.0), Choice(1.5, 0, 0.5)])
def test_token_frequencies_follow_the_exact_distribution(llama, model, choice):
    (prompt,), settings = demo_prompts(1), dataclasses.asdict(choice)
    found = jaxsep.sample(
        model, jax.random.key(0), [prompt], max_new_tokens=2, num_samples=20_000, **settings
    )
    first, second = np.asarray(found.tokens[0]).T
    likeliest = np.bincount(first[np.asarray(found.drawn[0]) == 2]).argmax()
    log_probs, _ = references.forward(tiny.reference(llama), [*prompt, likeliest])
    assert_drawn_from(first, exact_distribution(log_probs[-2], **settings))
    assert_drawn_from(second[first == likeliest], exact_distribution(log_probs[-1], **settings))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": 2000}, "context of 1024"),
        ({"num_samples": 0}, "num_samples=0"),
        ({"top_p": 0}, "top_p"),
        ({"layers": [4]}, "layers 0 to 3"),
        ({"tap": "attention"}, "'attention'"),
        ({"mask": [True]}, "one shape"),
        ({"mask": [[False, False]]}, "no real token"),
        ({"prompt_ids": [[1, 512]]}, "vocabulary"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(jaxsep.InputError, match=message):
        jaxsep.sample(model, jax.random.key(0), **{"prompt_ids": [[1, 5]]} | options)


def test_top_k_by_groups_is_top_k_with_its_ties():
    logits = np.random.default_rng(0).normal(size=(9, 4001)).round(1).astype("f") + 0.25
    jax.tree.map(
        np.testing.assert_array_equal, tuple(top_k(logits, 50)), tuple(jax.lax.top_k(logits, 50))
    )


@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize("long_rows", [0, 17, 128])
def test_attention_in_two_tiers_is_plain_attention(long_rows, window):
    random = np.random.default_rng(long_rows)
    queries, (keys, values) = random.normal(size=(128, 2, 3, 4)), random.normal(size=(2, 99, 2, 4))
    entries, lengths = random.integers(99, size=(128, 60)), random.integers(1, 25, 128)
    lengths[random.permutation(128)[:long_rows]] = random.integers(25, 61, long_rows)
    prefix, pool = (
        PrefixCache(*(x[:8].swapaxes(0, 1) for x in (keys, values))),
        KeyValue(keys, values),
    )
    attend = jax.jit(attend_after_prefix, static_argnums=6)
    found = attend(queries, 4 + lengths, prefix, 5, pool, entries, window)
    for query, own, length, mixed in zip(queries, entries, lengths, found, strict=True):
        seen = [*range(5), *own[:length]][-(window or 99) :]
        weights = scipy.special.softmax(np.einsum("hgd,shd->hgs", query, keys[seen]), -1)
        np.testing.assert_allclose(
            mixed, np.einsum("hgs,shd->hgd", weights, values[seen]), atol=1e-5
        )


def test_this_compiler_knows_the_options_for_a_gpu():
    assert jax.jit(lambda x: x + 1, compiler_options=lanes._GPU_OPTIONS)(1) == 2
