"""Attention's kernels and tiles, against a softmax in NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.experimental.pallas import mosaic_gpu as plgpu

import jaxsep
from jaxsep.models import attention_kernels as kernels
from jaxsep.models import paged_attention
from jaxsep.models.paged_work import PAGE
from jaxsep.models.specs import AttentionSpec
from jaxsep.sampling import paging, sizing, tiling
from jaxsep.sampling.engine import Engine
from jaxsep.sampling.prefix_tree import PrefixTree
from jaxsep.sampling.rows import lay_out
from jaxsep.sampling.scheduler import Chunk
from jaxsep.sampling.sizing import EngineSize
from jaxsep.sampling.stopping import end_token_table
from tests import references, tiny
from tests.engines import attend_in_numpy, demo_prompts, finish, keys_seen, request_for, run_engine

SPLASH = functools.partial(kernels.splash, interpret=jax.default_backend() != "tpu")
ON_A_GPU = pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN cannot be interpreted")
ON_HOPPER = pytest.mark.skipif(
    getattr(jax.devices()[0], "compute_capability", None) != "9.0", reason="needs a Hopper GPU"
)


@pytest.mark.parametrize(
    ("kernel", "rows", "dtype", "tolerance"),
    [
        (kernels.plain, 1, "float32", 1e-5),
        (kernels.plain, 128, "float32", 1e-5),
        (kernels.plain, 12, "bfloat16", 0.02),
        (SPLASH, 128, "bfloat16", 0.02),
        pytest.param(kernels.cudnn, 128, "bfloat16", 0.02, marks=ON_A_GPU),
    ],
)
def test_a_kernel_gives_the_softmax_and_its_total(kernel, rows, dtype, tolerance):
    random = np.random.default_rng(0)
    shapes = (2, rows, 2, 3, 64), (2, 256, 2, 64), (2, 256, 2, 64)
    operands = [jnp.asarray(random.normal(size=shape) / 2, dtype) for shape in shapes]
    seen = random.random((2, rows, 256)) < 0.3
    seen[1, 0] = False
    found, (queries, keys, values) = jax.jit(kernel)(*operands, seen), map(np.float64, operands)
    scores = np.where(seen[:, :, None, None], np.einsum("bqhgd,bkhd->bqhgk", queries, keys), -1e9)
    mixed, sees = (
        np.einsum("bqhgk,bkhd->bqhgd", scipy.special.softmax(scores, -1), values),
        seen.any(-1),
    )
    np.testing.assert_allclose(found.mixed[sees], mixed[sees], atol=tolerance)
    totals = scipy.special.logsumexp(scores, -1)
    np.testing.assert_allclose(found.log_total[sees], totals[sees], atol=tolerance)
    assert (found.log_total[1, 0].max() < -1e20, np.isfinite(found.mixed).all()) == (True, True)


def test_splash_attention_lowers_for_a_tpu():
    shapes = (4, 512, 8, 4, 128), (4, 1024, 8, 128), (4, 1024, 8, 128)
    operands = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
    traced = jax.jit(kernels.splash).trace(*operands, jax.ShapeDtypeStruct((4, 512, 1024), bool))
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()


def _wrong(queries, keys, values, seen):
    return kernels.plain(queries, keys, values, seen | True)


def _broken(*_):
    raise RuntimeError("No driver.")


@pytest.mark.parametrize("kernel", [SPLASH, _wrong, _broken])
def test_the_engine_takes_a_platforms_kernel_only_if_it_agrees(llama, monkeypatch, kernel):
    calls, (prompt,) = [], demo_prompts(1)

    def counted(*operands):
        calls.append(None)
        return kernel(*operands)

    monkeypatch.setitem(kernels.BY_PLATFORM, jax.default_backend(), counted)
    model, prompt = jaxsep.load_model(llama, "bfloat16"), (prompt * 20)[:256]
    (found,) = run_engine(model, [prompt], end_token_table(model.config), 1, 0, width=256)
    references.check_answer(tiny.reference(llama), prompt, found, 0, 0.4)
    assert len(calls) == (2 if kernel is SPLASH else 1)  # for the check, and then for the step


@pytest.mark.parametrize("width", [8, 32, 128, 2048])
def test_padding_holds_a_step_and_stays_within_its_width(width):
    counts = np.arange(1, width + 1)
    fine, coarse = ([sizing.bucket(int(n), free) for n in counts] for free in (0, width - 1))
    assert ((counts <= fine) & (np.array(fine) <= coarse)).all()
    assert max(coarse) == width
    assert len(set(coarse)) < len(set(fine)) or width == 8


@jax.jit
def _spelt_out(tiled):
    return tiled.attention(None, None).keys


def _random_step(seed, page):
    """Spans of all sizes, of which some have been split, and some have new tokens."""
    random, tree, chunks = np.random.default_rng(seed), PrefixTree(10**6, page), []
    parents = [tree.acquire(random.integers(0, 999, 300), is_long=False) for _ in range(2)]
    for span in parents:
        tree.feed(span, 300)
    parents.append(tree.split(parents[0], 37))
    for _ in range(random.choice([1, 5, 60])):
        size, parent = random.choice([1, 7, 140, 600]), parents[random.integers(len(parents))]
        tree.feed(span := tree.branch(parent, [0] * size), size)
        follows_new = any(x.span in set(parent.up()) for x in chunks)
        if new := size if follows_new else random.choice([0, 1, 1, size]):
            chunks.append(Chunk(span, new, None))
        parents += [span] * int(size < 600)
    return chunks or [Chunk(span, 1, None)]


def _assert_each_row_sees_its_history(found, chunks, rows, window):
    for span, length, _ in chunks:
        history = [entry for own in [*span.up()][::-1] for entry in own.entries]
        for end in range(len(history) - length + 1, len(history) + 1):
            row = rows.entries.index(history[end - 1])
            assert rows.positions[row] == end - 1
            assert sorted(found[row]) == sorted(history[:end][-(window or end) :])


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("window", [None, 150])
@pytest.mark.parametrize("seed", range(4))
def test_tiles_cover_what_each_row_sees_exactly_once(platform, window, seed):
    rows = lay_out(chunks := _random_step(seed, page=1))
    shapes = sizing.tile_shapes(platform, sizing.bucket(len(rows.tokens)))
    tiled = tiling.tile(rows, shapes, window)
    keys, tiles, bounds = np.array(_spelt_out(tiled)), tiled.tiles, tiled.bounds
    found = [[] for _ in rows.tokens]
    for shape, own in zip(shapes, np.split(tiles.T, bounds[1:-1]), strict=True):
        for first_row, first_key, count in own:
            assert count <= shape.keys
            entries, positions, low, high = keys[:, first_key : first_key + count]
            for row in range(first_row, min(first_row + shape.rows, len(found))):
                is_near = rows.positions[row] - positions < (window or 10**6)
                found[row] += entries[(low <= row) & (row < high) & is_near].tolist()
    _assert_each_row_sees_its_history(found, chunks, rows, window)


@jax.jit
def _work_of(paged, positions):
    return paged.attention(positions, None).work


def _spec(group, window, width=64):
    return AttentionSpec(2 * group, 2, width, 1.0, None, window, score_cap=window and 2.0)


def _paged(rows, group, window):
    height = sizing.bucket(len(rows.tokens))
    (paged,) = paging.pagings([rows], height, _spec(group, window))
    return jax.device_get(_work_of(paged, sizing.padded(rows.positions, height)))


@pytest.mark.parametrize(("group", "window"), [(1, None), (4, 150), (7, None)])
@pytest.mark.parametrize("seed", range(4))
def test_pages_cover_what_each_query_sees_exactly_once(group, window, seed):
    rows = lay_out(chunks := _random_step(seed, PAGE))
    work = _paged(rows, group, window)
    blocks = (keys_seen(work, block, window) for block in range(len(work.bounds) - 1))
    found = [entries[own] for entries, seen in blocks for own in seen]
    for head in {0, group - 1}:
        _assert_each_row_sees_its_history(found[head::group], chunks, rows, window)


@pytest.mark.parametrize(("width", "window"), [(128, None), (96, 100)])
def test_the_paged_kernel_lowers_for_a_gpu(width, window):
    work = _paged(lay_out(_random_step(1, PAGE)), 4, window)
    queries = jax.ShapeDtypeStruct((2, len(work.positions), width), jnp.bfloat16)
    cache = jax.ShapeDtypeStruct((4096, 2, width), jnp.bfloat16)
    attend = jax.jit(functools.partial(paged_attention.attend, spec=_spec(4, window, width)))
    lowered = attend.trace(queries, cache, cache, work).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("@mosaic_gpu") == 2


@pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="its interpreter lacks a primitive")
def test_the_paged_kernel_passes_its_check_in_the_interpreter():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("data",))
    with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams()):
        assert paged_attention._passes_check.__wrapped__(mesh, _spec(1, 100))


@ON_HOPPER
@pytest.mark.parametrize(
    ("seed", "group", "width", "window"),
    [(0, 4, 128, None), (1, 7, 64, 150), (2, 1, 96, None), (3, 2, 256, 150)],
)
def test_the_paged_kernel_gives_the_softmax(seed, group, width, window):
    rows, random = lay_out(_random_step(seed, PAGE)), np.random.default_rng(0)
    work, used = _paged(rows, group, window), np.s_[:, : len(rows.tokens) * group]
    spec = _spec(group, window, width)
    shapes = (2, len(work.positions), width), *[(32768, 2, width)] * 2
    operands = [jnp.asarray(random.normal(size=shape) / 2, jnp.bfloat16) for shape in shapes]
    found = jax.jit(paged_attention.attend, static_argnums=4)(*operands, work, spec)
    expected = attend_in_numpy(*operands, work, spec)
    np.testing.assert_allclose(np.float32(found[used]), np.float32(expected[used]), atol=0.02)
    assert np.isfinite(np.float32(found)).all()


@ON_HOPPER
def test_the_engine_takes_the_paged_kernel_on_a_hopper_gpu(tmp_path):
    settings = {"head_dim": 64, "max_position_embeddings": 2048, "eos_token_id": None}
    reference = tiny.save_decoder(tmp_path, "mistral", sliding_window=700, **settings)
    model, story = jaxsep.load_model(tmp_path), np.random.default_rng(0).integers(3, 500, 1500)
    engine, prompts = Engine(model, EngineSize(256, 10_000)), [story, story[:999], story[:3]]
    stop = end_token_table(model.config)
    found = finish(
        engine, [request_for(x, stop, 40, 3)._replace(keep_states=False) for x in prompts]
    )
    assert engine._is_paged
    for prompt, generation in zip(prompts, found, strict=True):
        for answer in generation.answers:
            steps = references.forward(reference, [*prompt, *answer.tokens])[0][len(prompt) - 1 :]
            errors = np.abs(steps[np.arange(40), answer.tokens] - answer.log_probs)
            assert (errors.max() < 0.4, errors.mean() < 0.08) == (True, True), errors
