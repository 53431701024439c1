"""The engine against `transformers`, however its requests come, go, share and crowd each other."""

import itertools
import logging
import signal

import jax
import numpy as np
import pytest

import jaxsep
from jaxsep.models import lanes
from jaxsep.sampling import batching, prefix_tree
from jaxsep.sampling.generation import Generation
from jaxsep.sampling.scheduler import Scheduler
from jaxsep.sampling.sizing import EngineSize
from jaxsep.sampling.stopping import end_token_table, replies_of
from tests import references, tiny
from tests.engines import as_samples, demo_prompts, engine_for, finish, request_for, run_engine

PAIRS = [first + second for first in "aeinorst" for second in "abcdefghijklmnopqrstuvwxyz "]


@pytest.fixture(scope="module")
def model(llama):
    return jaxsep.load_model(llama, "float32")


@pytest.fixture(scope="module")
def ends(model):
    return end_token_table(model.config)


@pytest.fixture
def fed(monkeypatch):
    """How many tokens each step feeds."""
    counts, schedule = [], Scheduler.schedule

    monkeypatch.setattr(Scheduler, "schedule", lambda x: _counted(counts, schedule(x)))
    return counts


def _counted(counts, chunks):
    counts.append(sum(chunk.length for chunk in chunks))
    return chunks


def assert_same(found, expected):
    for pair in zip(found, expected, strict=True):
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=3e-4), *map(as_samples, pair)
        )


def test_every_answer_matches_the_reference_under_frequent_stops(llama, model):
    tokenizer, prompts = tiny.byte_tokenizer(), demo_prompts(80)
    stop = jaxsep.stop_table(model.config, tokenizer, PAIRS)
    found = run_engine(model, prompts, stop, 6, 2, top_k=3)
    cases = set()
    for prompt, samples in zip(prompts, found, strict=True):
        for number in range(3):
            tokens = samples.tokens[number].tolist()
            drawn, length, text = references.cut(tokenizer, tokens, model.config.end_tokens, PAIRS)
            if "\ufffd" not in tokenizer.decode(tokens):  # a broken character decodes unsteadily
                assert (samples.drawn[number], samples.lengths[number]) == (drawn, length)
                assert replies_of(tokenizer, model.config, [tokens[:drawn]], PAIRS)[0].text == text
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


@pytest.mark.parametrize(
    ("model_type", "window", "as_on_a_gpu"),
    [("llama", None, True), ("mistral", 700, False)],
)
def test_300_tokens_after_thousands_while_requests_come_and_go(
    tmp_path, model_type, window, as_on_a_gpu
):
    settings = {"max_position_embeddings": 4096, "eos_token_id": None, "num_hidden_layers": 2}
    reference = tiny.save_decoder(tmp_path, model_type, sliding_window=window, **settings)
    model, random = jaxsep.load_model(tmp_path, "float32"), np.random.default_rng(0)
    engine, stop = engine_for(model, 256, 5000, None, as_on_a_gpu), end_token_table(model.config)
    story = random.integers(3, 500, 3000).tolist()
    prompts = [story, [*story[:2100], 7, 8], random.integers(3, 500, 1200).tolist()]
    arrivals, watched, passing = dict(zip((0, 5, 90), prompts, strict=True)), [], []
    for step in itertools.count():
        if step in arrivals:
            watched.append(engine.submit(request_for(arrivals[step], stop, 300, samples=1)))
        if step % 17 == 3 and step < 250:
            prompt = [*story[: random.integers(1, 3000)], *random.integers(3, 500, 300).tolist()]
            passing.append(engine.submit(request_for(prompt, stop, 99, samples=2)))
        if step % 17 == 4 + step // 17 and step < 270:  # some during prefill, and some later
            engine.cancel(passing[-1])
        engine.step()
        if engine.is_idle:
            break
    assert sum(x.is_cancelled for x in passing) > 10
    for prompt, generation in zip(prompts, watched, strict=True):
        samples = as_samples(generation)
        assert samples.drawn.tolist() == [300, 300]
        references.check_answer(reference, prompt, samples, 1, 1e-3, tracked=False)
        steps = references.check_answer(reference, prompt, samples, 0, 1e-3)
        np.testing.assert_allclose(samples.log_probs[0], steps.max(-1), atol=1e-3)  # it is greedy


def test_a_cramped_cache_gives_the_same_answers(model, ends, fed):
    requests = [request_for(prompt, ends, 16, 5, top_k=3) for prompt in demo_prompts(12)]
    requests[5] = request_for(demo_prompts(2)[1], ends, 1, written=tuple(range(40, 60)))
    expected, roomy = finish(engine_for(model), requests), sum(fed)
    cramped = engine_for(model, width=4, cache=max(request.longest for request in requests))
    assert_same(finish(cramped, requests), expected)
    assert sum(fed) - roomy > roomy  # answers were preempted, and fed again
    assert cramped.cache_entries == cramped.size.cache


@pytest.mark.parametrize(("width", "cache"), [(64, 4000), (16, 300), (8, 0)])
def test_steps_that_overlap_on_pages_give_the_same_answers(model, width, cache):
    stop, readout = jaxsep.stop_table(model.config, tiny.byte_tokenizer(), PAIRS[::3]), _first_state
    story = [token for prompt in demo_prompts(8) for token in prompt]
    prompts = demo_prompts(10) + [story[:n] for n in range(4, 90, 7)]  # a prefix in many pieces
    requests = [
        request_for(x, stop, 12, n % 6, top_k=2, greedy=n % 6 != 2)._replace(every_token=n % 4 == 1)
        for n, x in enumerate(prompts)
    ]
    requests[5] = request_for(prompts[1], stop, 1, written=tuple(range(40, 60)))
    cache = cache or max(request.longest for request in requests)
    found = finish(engine := engine_for(model, width, cache, readout, as_on_a_gpu=True), requests)
    assert_same(found, expected := finish(engine_for(model, readout=readout), requests))
    for pair in zip(*([y for x in z for y in x.answers] for z in (found, expected)), strict=True):
        np.testing.assert_allclose(*(x.readouts for x in pair), atol=3e-4)
        np.testing.assert_allclose(*(x.token_states for x in pair), atol=3e-4)
    engine.step()
    (tree := engine._schedulers[0].tree).drop_unused()
    assert (tree.used, sorted(tree._free)) == (0, list(range(0, tree.size, tree.page)))


def _first_state(states):
    return states[0, -1, 0]


def test_a_step_starts_before_the_last_is_read_and_answers_that_agree_keep_up(model, ends, fed):
    (prompt,), endless = demo_prompts(1), ends._replace(transitions=0 * ends.transitions)
    engine, drawn = engine_for(model, 64, as_on_a_gpu=True), []
    generation = engine.submit(request_for(prompt, endless, 9, 4, top_k=1))
    while not generation.is_done:
        engine.step()
        drawn.append(len(generation.answers[0].tokens))
    assert drawn == [0, *range(1, 10), 9]  # and the last step gives the last token's states
    assert fed[:10] == [len(prompt)] + [1] * 9  # a step that had to wait would show as a 0


def test_a_token_that_nothing_needs_is_not_fed_ahead(model, ends, fed):
    request = request_for([1, 5, 6], ends, 1)._replace(keep_states=False)
    finish(engine := engine_for(model, 64, as_on_a_gpu=True), [request])
    assert (sum(fed), engine.is_idle) == (3, True)


def test_prompts_that_are_cancelled_during_prefill_leave_a_sound_tree(ends):
    scheduler = Scheduler(EngineSize(width=8, cache=300), long_after=999)
    for length in (200, 150, 100, 120):
        scheduler.add(generation := Generation.of(request_for([4] * length, ends, 1), False), 0)
        scheduler.schedule()
        generation.cancel()
        scheduler.remove_done()
    (tree := scheduler.tree).drop_unused()
    assert (tree.used, sorted(tree._free)) == (0, list(range(tree.size)))


def test_answers_that_agree_share_a_row(model, ends, fed):
    (prompt,) = demo_prompts(1)
    (found,) = run_engine(model, [prompt], ends, 8, 10, top_k=1)
    assert sum(fed) == len(prompt) + found.lengths[0]


def test_requests_feed_only_what_no_other_has(model, ends, fed):
    story, engine = [token for prompt in demo_prompts(14) for token in prompt], engine_for(model)
    for prompts, new in (
        ([story[:101]], 101),
        ([story[:181]], 81),  # a prompt's last token is its own
        ([[*story[:110], 7, 8]], 2),
        ([[*story[:200], 7, 8], [*story[:200], 9], story[:50]], 22 + 1 + 1),
    ):
        fed.clear()
        requests = [request_for(x, ends, 1, written=()) for x in prompts]
        found = finish(engine, requests)
        assert sum(fed) == new
        assert_same(found, finish(engine_for(model), requests))


def test_the_cache_follows_the_tokens_in_use_and_requests_are_taken_as_needed(model, ends):
    random, engine, taken = np.random.default_rng(0), engine_for(model), []

    def requests():
        for number in range(60):
            taken.append(number)
            yield number, request_for(random.integers(3, 300, 100).tolist(), ends, 900)

    ahead = [len(taken) - done for done, _ in enumerate(engine.run(requests()))]
    assert (len(ahead), max(ahead) < 15, engine.cache_entries < 4096) == (60, True, True)


def test_a_requests_settings_compile_nothing_and_disturb_no_other(model, ends, caplog):
    (prompt,), engine = demo_prompts(1), engine_for(model)
    settings = [{}, {"temperature": 0.3}, {"top_k": 0, "top_p": 1}, {"top_k": 200, "top_p": 0.5}]
    requests = [
        request_for(prompt, ends, 5 + n, 1, greedy=False, **x) for n, x in enumerate(settings)
    ]
    for _ in range(2):  # the second time, its prompt is in the cache
        finish(engine, requests[:1])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        alone = [finish(engine, [request])[0] for request in requests]
    assert "Compiling" not in caplog.text
    assert_same(finish(engine, requests), alone)
    options = {"max_new_tokens": 7, "num_samples": 1, **settings[2]}
    direct = jaxsep.sample(model, requests[2].key[None], [prompt], **options)
    np.testing.assert_array_equal(direct.tokens[0], as_samples(alone[2]).tokens)


@pytest.mark.parametrize("mesh", [None, (2, 2)][: jax.device_count() // 4 + 1])
def test_written_and_drawn_tokens_are_scored_and_read_out_as_the_reference_does(llama, mesh):
    model, random = jaxsep.load_model(llama, "float32", mesh=mesh), np.random.default_rng(0)
    start, weights = random.integers(3, 300, 100).tolist(), random.normal(size=(64, 2)).astype("f")
    readout = jax.tree_util.Partial(
        lambda w, x: jax.numpy.dot(x[0, 2], w, precision="highest"), weights
    )
    stop = jaxsep.stop_table(model.config, tiny.byte_tokenizer(), PAIRS)
    written = [tuple(random.integers(3, 300, n).tolist()) for n in (0, 1, 3, 45)] + [None] * 8
    requests = [
        request_for(start + prompt, stop, 5, 2, own)
        for prompt, own in zip(demo_prompts(12), written, strict=True)
    ]
    for generation in finish(engine_for(model, readout=readout), requests):
        prompt, samples = generation.request.prompt.tolist(), as_samples(generation)
        assert generation.request.written in (None, tuple(generation.answers[0].tokens))
        references.check_answer(tiny.reference(llama), prompt, samples, 0, 3e-4)
        for answer in generation.answers:
            log_probs, hidden = references.forward(tiny.reference(llama), prompt + answer.tokens)
            expected = hidden[2, len(prompt) :][: answer.length] @ weights
            np.testing.assert_allclose(np.reshape(answer.readouts, (-1, 2)), expected, atol=5e-3)
        first = log_probs[len(prompt) - 1]
        assert generation.first_entropy == pytest.approx(-np.exp(first) @ first, abs=2e-3)


def test_samples_depend_on_the_prompt_and_its_key_alone(model):
    prompts, stop = demo_prompts(40), jaxsep.stop_table(model.config, tiny.byte_tokenizer(), PAIRS)
    prompts.append(prompts[0] * 12)
    together = run_engine(model, prompts, stop, 8, 4, width=256)
    apart = run_engine(model, prompts[::-3], stop, 8, 4)
    np.testing.assert_array_equal([s.tokens for s in together[::-3]], [s.tokens for s in apart])
    keys = np.stack([request_for(prompt, stop, 1).key for prompt in prompts])
    direct = jaxsep.sample(
        model,
        keys,
        *references.left_padded(prompts),
        max_new_tokens=8,
        num_samples=4,
        stop=stop,
        layers=None,
    )
    for name in ("tokens", "lengths", "log_probs"):
        expected = [getattr(samples, name)[1:] for samples in together]
        np.testing.assert_allclose(getattr(direct, name), expected, atol=3e-4)
    assert len({str(tokens) for tokens in direct.tokens[1]}) > 1


def test_runs_share_an_engine_and_one_that_is_dropped_leaves_nothing_running(model, ends):
    requests, engine = [request_for(x, ends, 9, 2) for x in demo_prompts(16)], engine_for(model)
    outer, expected = engine.run(enumerate(requests)), finish(engine_for(model), requests)
    first = next(outer)
    assert_same(finish(engine, requests[::-1]), expected[::-1])
    found = dict([first, *outer])
    assert_same([found[number] for number in range(16)], expected)
    next(dropped := engine.run(enumerate(requests)))
    dropped.close()
    assert (engine.step(), engine.is_idle) == ([], True)


def test_an_interrupt_cancels_what_runs_and_the_engine_goes_on(model, ends, monkeypatch):
    requests, engine = [request_for(x, ends, 9, 2) for x in demo_prompts(3)], engine_for(model)
    cut = engine.submit(requests[0])
    engine.step()
    with monkeypatch.context() as broken:
        broken.setattr(batching, "batches_of", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            engine.step()
    assert (cut.is_cancelled, engine.is_idle) == (True, True)
    assert_same(finish(engine, requests), finish(engine_for(model), requests))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_step_copies_the_cache(llama, ends, dtype, monkeypatch):
    monkeypatch.setattr(prefix_tree, "_FIRST_SIZE", 2**19)
    engine = engine_for(jaxsep.load_model(llama, dtype), cache=2**19)
    layer, scratch = engine._step.programs.layer, {}

    def measured(*arguments):
        if (rows := arguments[2].shape[1]) not in scratch:
            scratch[rows] = layer.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
        return layer(*arguments)

    engine._step.programs.layer = measured
    finish(engine, [request_for(list(range(3, 36)), ends, 1)])
    assert len(scratch) == 2  # a full step, and a lone token
    assert max(scratch.values()) < engine._cache[0].keys.nbytes / 4


def test_a_nan_fails_its_step_and_no_later_request(llama, model, ends):
    damaged = jaxsep.load_model(llama, "float32")
    damaged.embedding[...] = damaged.embedding[...].at[7].set(np.inf)
    engine, sound = engine_for(damaged), [request_for(x * 2, ends, 4) for x in demo_prompts(2)]
    bad, *_ = found = finish(engine, [request_for([1, 7, 9], ends, 4), *sound])
    assert (bad.is_done, bad.is_finite, found[-1].is_finite) == (True, False, True)
    assert_same(finish(engine, sound), finish(engine_for(model), sound))


def test_requests_go_on_through_a_change_of_size_and_each_is_done_once(model, ends):
    requests, engine = [request_for(x, ends, 9, 2) for x in demo_prompts(3)], engine_for(model, 4)
    requests += [
        request_for([1, 5], ends, 1, written=(9,) * n)._replace(keep_states=False) for n in range(9)
    ]
    generations, done = list(map(engine.submit, requests)), []
    for _ in range(12):
        done += [x for x in engine.step() if x.is_done]
    engine.resize(engine.size._replace(cache=60))
    done += [x for x in generations if x.is_done and x not in done]
    while not engine.is_idle:
        done += [x for x in engine.step() if x.is_done]
    assert (len(done), set(done)) == (12, set(generations))
    assert_same(generations[:3], finish(engine_for(model), requests[:3]))


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
def test_requests_that_come_one_by_one_spread_over_the_lanes(llama, ends):
    engine, (prompt,) = engine_for(jaxsep.load_model(llama, mesh=(2, 1))), demo_prompts(1)
    endless = ends._replace(transitions=0 * ends.transitions)
    for _ in range(6):
        engine.submit(request_for(prompt, endless, 99))
        engine.step()
    assert sorted(len(lane.generations) for lane in engine._schedulers) in ([3, 3], [2, 4])


def test_this_compiler_knows_the_options_for_a_gpu():
    assert jax.jit(lambda x: x + 1, compiler_options=lanes._GPU_OPTIONS)(1) == 2
