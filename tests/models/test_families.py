"""Every decoder feature against `transformers`, on random weights."""

import dataclasses
import functools
import itertools
import json
import re

import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy.special
import torch
import transformers

import jaxsep
from jaxsep.models import attention, decoder_loading, families, feed_forward, weights
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import TAPS, Sites, as_batch
from jaxsep.models.specs import ExpertsSpec
from jaxsep.sampling.stopping import end_token_table
from tests import references, tiny
from tests.engines import as_samples, engine_for, finish, request_for, run_engine
from tests.tiny import rope

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"short_factor": [1.0, 1.3, 1.9, 2.4], "long_factor": [1.5, 4.0, 9.0, 30.0]}


def longrope(original):
    return {"original_max_position_embeddings": original, **rope("longrope", **LONGROPE)}


def yarn(**parameters):
    return rope("yarn", factor=4.0, original_max_position_embeddings=64, **parameters)


WINDOWED = {"use_sliding_window": True, "sliding_window": 5}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 24, "sliding_window": 5}
GEMMA_3 = GEMMA | {
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 100.0, "factor": 8.0},
    },
}
QWEN_MOE = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
FAMILIES = {
    "llama-2": ("llama", {"num_key_value_heads": 8, "max_shard_size": "100KB"}),
    "llama-3": (
        "llama",
        {"head_dim": 16, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
        | rope("llama3", original_max_position_embeddings=32, **LLAMA3),
    ),
    "mistral": ("mistral", {"sliding_window": 5, "head_dim": 4}),
    "phi-3": ("phi3", {"sliding_window": 14} | rope("default", partial_rotary_factor=0.5)),
    "phi-2": ("phi", {"qk_layernorm": True}),
    "qwen-2": ("qwen2", WINDOWED | {"max_window_layers": 2} | yarn()),
    "qwen-3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
    "qwen-3-moe": ("qwen3_moe", QWEN_MOE | WINDOWED | {"mlp_only_layers": [1]}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 5}),
    "gemma-2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma-3": ("gemma3_text", GEMMA_3),
    "olmo-2": ("olmo2", {}),
    "smollm-3": ("smollm3", WINDOWED | {"no_rope_layer_interval": 2}),
}
# The rest differ from one of those in their rotation or their config alone.
VARIANTS = {
    "phi-3-short": ("phi3", longrope(64)),
    "phi-3-long": ("phi3", longrope(8)),
    "yarn": ("llama", yarn(beta_fast=4, beta_slow=2, truncate=False, mscale=2, mscale_all_dim=1)),
    "qwen-3-moe-shares": (
        "qwen3_moe",
        QWEN_MOE | {"norm_topk_prob": True, "decoder_sparse_step": 2},
    ),
}
MESHES = [None, (1, 4)][: jax.device_count() // 4 + 1]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a family's folder, and its model in `transformers`."""

    @functools.cache
    def save(name):
        folder, (model_type, settings) = tmp_path_factory.mktemp(name), (FAMILIES | VARIANTS)[name]
        return folder, tiny.save_decoder(folder, model_type, **settings)

    return save


def reference_taps(model, tokens):
    """Gives logits, and [taps, layers, B, T, D] from what each layer adds to its input."""
    added, hooks = [], []
    for layer in model.model.layers:
        is_normed = hasattr(layer, "post_feedforward_layernorm")
        parts = layer.self_attn, layer.mlp
        for part in (
            (layer.post_attention_layernorm, layer.post_feedforward_layernorm)
            if is_normed
            else parts
        ):
            hooks.append(
                part.register_forward_hook(
                    lambda _, __, y: added.append(y[0] if isinstance(y, tuple) else y)
                )
            )
    output = model(torch.tensor(tokens), output_hidden_states=True)
    for hook in hooks:
        hook.remove()
    hidden = output.hidden_states
    residuals = [x + y for x, y in zip(hidden[:-1], added[::2], strict=True)]
    taps = hidden, [hidden[0], *residuals], [hidden[0], *added[1::2]]
    return output.logits.numpy(), np.array([torch.stack(list(x)).numpy() for x in taps])


@jax.jit
def every_tap(model, tokens):
    seen, sites = attention.PaddedAttention(tokens >= 0), Sites.of(model.config, TAPS, None)
    found = model(tokens, tokens.shape[1], seen, None, sites, lambda x: x)
    return model.logits(found.final), found.states.transpose(2, 3, 0, 1, 4)


def random_prompts(*lengths):
    random = np.random.default_rng(0)
    return [[1, *range(10, 16), *random.integers(3, tiny.VOCABULARY, n)] for n in lengths]


@pytest.mark.parametrize(
    ("name", "mesh"),
    [*itertools.product(FAMILIES, MESHES), *((x, None) for x in VARIANTS)],
    ids=str,
)
def test_logits_and_every_tap(saved, name, mesh):
    (folder, reference), tokens = saved(name), np.array(random_prompts(17, 17))
    found = every_tap(jaxsep.load_model(folder, "float32", mesh=mesh), tokens)
    for own, expected in zip(found, reference_taps(reference, tokens), strict=True):
        references.assert_states_close(own, expected, 1e-4)


def _assert_decodes(model, reference, tolerance, **options):
    prompts, stop = random_prompts(3, 11, 6), end_token_table(model.config)
    requests = [
        request_for(prompt, stop._replace(transitions=0 * stop.transitions), 9, 1)
        for prompt in prompts
    ]
    for prompt, found in zip(prompts, finish(engine_for(model, **options), requests), strict=True):
        for number in range(2):
            references.check_answer(
                reference, prompt, as_samples(found), number, tolerance, number == 0
            )


@pytest.mark.parametrize(("name", "mesh"), list(itertools.product(FAMILIES, MESHES)), ids=str)
def test_cached_decoding_after_a_shared_prefix_and_past_the_window(saved, name, mesh):
    folder, reference = saved(name)  # With a width of 4, all steps have the same compiled shape.
    _assert_decodes(jaxsep.load_model(folder, "float32", mesh=mesh), reference, 2e-4, width=4)


def test_layers_of_two_kinds_decode_on_pages_and_in_the_pure_sampler(saved):
    (folder, reference), prompts = saved("gemma-2"), random_prompts(3, 6)
    _assert_decodes(
        model := jaxsep.load_model(folder, "float32"), reference, 2e-4, width=8, as_on_a_gpu=True
    )
    options = {"max_new_tokens": 9, "num_samples": 1, "layers": None}
    found = jaxsep.sample(model, jax.random.key(0), *references.left_padded(prompts), **options)
    references.check_answer(reference, prompts[0], jax.tree.map(lambda x: x[0], found), 0, 2e-4)


@pytest.mark.parametrize("name", ["llama-3", "phi-2", "gemma-3", "mixtral"])
def test_bfloat16_stays_near(saved, name):
    (folder, reference), tokens = saved(name), np.array(random_prompts(17, 17))
    found = every_tap(model := jaxsep.load_model(folder, "bfloat16"), tokens)
    assert found[1].dtype == "bfloat16"
    for own, expected in zip(found, reference_taps(reference, tokens), strict=True):
        errors = np.abs(np.float32(own) - expected) / np.abs(expected).max(-1, keepdims=True)
        assert errors.mean() < 0.02
        assert errors.max() < 0.25 or name == "mixtral"  # where rounding may pick another expert
    if name != "mixtral":
        _assert_decodes(model, reference, 0.4, width=4)


def test_activations_give_each_tap(llama):
    model, tokens = jaxsep.load_model(llama, "float32"), random_prompts(5)
    for tap, expected in zip(TAPS, reference_taps(tiny.reference(llama), tokens)[1], strict=True):
        references.assert_states_close(model.activations(tokens, tap=tap).hidden, expected, 1e-4)


@pytest.mark.parametrize("at_once", [1, 5])
def test_each_expert_computes_only_its_own_tokens(monkeypatch, at_once):
    random, rows = np.random.default_rng(0), []
    spec = ExpertsSpec(8, "silu", count=16, active=2, shares_sum_to_one=False)
    shapes = weights.shapes(experts := feed_forward.Experts(12, spec), np.float32)
    own = {name: random.normal(size=x.shape).astype("f") for name, x in shapes.items()}
    own["router"][3] += 1  # so that one expert takes many tiles, and some take none
    x = random.normal(0.5, size=(100, 12)).astype("f")

    def counted(y):
        jax.debug.callback(lambda y: rows.append(len(y)), y)
        return jax.nn.silu(y)

    monkeypatch.setitem(feed_forward.ACTIVATIONS, "silu", counted)
    monkeypatch.setattr(feed_forward, "tiles_at_once", lambda *_: at_once)
    found = jax.jit(lambda model, x: model(x))(weights.with_weights(experts, own), x)
    chances, gates = scipy.special.softmax(x @ own["router"].T, -1), x @ own["gates"].mT
    outputs = (gates * scipy.special.expit(gates) * (x @ own["ups"].mT)) @ own["downs"].mT
    shares = chances * (chances >= np.sort(chances)[:, -2:-1])
    np.testing.assert_allclose(found, np.einsum("re,erd->rd", shares, outputs), atol=1e-3)
    assert 200 <= sum(rows) < 100 * 16 / 3


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_gemma_3_loads_from_a_multimodal_checkpoint(saved, tmp_path, prefix):
    folder, tokens = saved("gemma-3")[0], np.array(random_prompts(17, 17))
    vision = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 16,
        "patch_size": 8,
    }
    text = json.loads((folder / "config.json").read_text())
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, eos_token_id=[9, 7], mm_tokens_per_image=4
    )
    (whole := tiny.randomised(transformers.AutoModelForCausalLM, config)).save_pretrained(tmp_path)
    tensors = safetensors.numpy.load_file(file := tmp_path / "model.safetensors")
    assert any("vision_tower" in name for name in tensors)
    old = "|".join(map(re.escape, ["language_model.model.", "model.language_model."]))
    safetensors.numpy.save_file({re.sub(old, prefix, name): x for name, x in tensors.items()}, file)
    model = jaxsep.load_model(tmp_path, "float32")
    references.assert_states_close(
        every_tap(model, tokens)[0], whole(torch.tensor(tokens)).logits.numpy(), 1e-4
    )
    assert model.config.end_tokens == (2, 7, 9)


_NO_EFFECT = {  # on what a model computes when it is not being trained
    *(
        "pretraining_tp",
        "initializer_range",
        "use_cache",
        "pad_token_id",
        "bos_token_id",
        "output_router_logits",
    ),
    *(
        "attention_dropout",
        "resid_pdrop",
        "embd_pdrop",
        "router_aux_loss_coef",
        "router_jitter_noise",
    ),
}
_FOLDED = {  # by `transformers`, into settings that are read
    *("use_sliding_window", "max_window_layers", "no_rope_layer_interval"),
    "original_max_position_embeddings",
}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_setting_that_transformers_knows_is_read_or_refused(saved, name, monkeypatch):
    checkpoint, read = Checkpoint.open(saved(name)[0]), set()
    config, family = (
        checkpoint.config([checkpoint.model_type], ""),
        families.FAMILIES[checkpoint.model_type],
    )
    get = type(config).__getattribute__
    monkeypatch.setattr(Checkpoint, "config", lambda *_: config)
    monkeypatch.setattr(
        type(config), "__getattribute__", lambda x, key: read.add(key) or get(x, key)
    )
    decoder_loading.read_config(checkpoint)
    declared = {x.name for x in dataclasses.fields(type(config))} - {
        x.name for x in dataclasses.fields(transformers.PreTrainedConfig)
    }
    assert len(declared) > 10
    assert declared - read - _NO_EFFECT - _FOLDED - set(family.unsupported) == set()


def test_longrope_is_chosen_once_for_each_prompt(tmp_path):
    reference = tiny.save_decoder(tmp_path, "phi3", eos_token_id=None, **longrope(20))
    model, prompts = (
        jaxsep.load_model(tmp_path, "float32"),
        random_prompts(5, 6, 20),
    )  # ends at 20, 21, 35
    batch = jaxsep.sample(
        model,
        jax.random.key(0),
        *references.left_padded(prompts),
        max_new_tokens=8,
        num_samples=1,
        layers=None,
    )
    engine = run_engine(model, prompts, end_token_table(model.config), new_tokens=8, samples=0)
    for row, prompt in enumerate(prompts):
        references.check_answer(
            reference, prompt, jax.tree.map(lambda x, r=row: x[r], batch), 0, 2e-4
        )
        references.check_answer(reference, prompt, engine[row], 0, 2e-4)


def test_masks_layers_and_positions_narrow_activations(llama):
    model, prompts = jaxsep.load_model(llama, "float32"), random_prompts(2, 9)
    ids, mask = references.left_padded(prompts)
    left = model.activations(ids, mask=mask, layers=[-1, 1], positions=[-2, -1])
    ids[0], mask[0] = np.roll(ids[0], 9), np.roll(mask[0], 9)
    right = model.activations(ids, mask=mask, layers=[3, 1], positions=[[7, 8], [14, 15]])
    expected = [references.forward(tiny.reference(llama), p)[1][[3, 1], -2:] for p in prompts]
    for found in (left, right):
        assert found.logits.shape == (2, 2, tiny.VOCABULARY)
        references.assert_states_close(found.hidden, np.stack(expected, 1), 1e-4)


def test_a_caller_may_reuse_its_mask_while_the_model_runs(llama):
    memory = np.ones(128, bool)
    mask = memory[-memory.ctypes.data % 64 :][:32].reshape(2, 16)  # JAX would share these bytes
    _, real = as_batch(jaxsep.load_model(llama).config, np.ones((2, 16), int), mask)
    mask[:] = False
    assert real.all()


def test_a_prompt_longer_than_a_block_of_queries(llama):
    (prompt,) = random_prompts(attention._QUERY_BLOCK + 40)
    found = jaxsep.load_model(llama, "float32").activations([prompt]).hidden[:, 0]
    references.assert_states_close(
        found, references.forward(tiny.reference(llama), prompt)[1], 1e-3
    )
