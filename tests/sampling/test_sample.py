"""`jaxsep.sample`, and the choice of a token."""

import jax
import numpy as np
import pytest

import jaxsep
from jaxsep.sampling.logits import quantile_of, top_k
from tests import references, tiny
from tests.engines import assert_drawn_from, demo_prompts, exact_distribution


@pytest.fixture(scope="module")
def model(llama):
    return jaxsep.load_model(llama, "float32")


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


@pytest.mark.parametrize("filters", [(1.0, 50, 0.9), (0.6, 5, 1.0), (1.5, 0, 0.5)])
def test_token_frequencies_follow_the_exact_distribution(llama, model, filters):
    (prompt,), settings = (
        demo_prompts(1),
        dict(zip(("temperature", "top_k", "top_p"), filters, strict=True)),
    )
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


def test_a_samples_quantiles_are_its_keys_uniform_numbers():
    """Stored runs were drawn from these."""
    key = jax.random.key(5)
    found = jax.vmap(quantile_of, (None, None, 0))(key, np.int32(3), np.arange(300))
    np.testing.assert_array_equal(found, jax.random.uniform(jax.random.fold_in(key, 3), (300,)))
