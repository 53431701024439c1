"""Every decoder feature against `transformers`, on random weights."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch

import jaxsep
from jaxsep.models import attention
from jaxsep.models.decoder import as_batch
from jaxsep.sampling.stopping import end_token_table
from tests import references, tiny
from tests.engines import run_engine

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"short_factor": [1.0, 1.3, 1.9, 2.4], "long_factor": [1.5, 4.0, 9.0, 30.0]}


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **parameters}}


def longrope(original):
    return {"original_max_position_embeddings": original, **rope("longrope", **LONGROPE)}


FAMILIES = {
    "llama-2": ("llama", {"num_key_value_heads": 8, "max_shard_size": "100KB"}),
    "llama-3": ("llama", rope("llama3", original_max_position_embeddings=32, **LLAMA3)),
    "llama-extras": (
        "llama",
        {"head_dim": 16, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
        | rope("linear", factor=3.0),
    ),
    "mistral": ("mistral", {"sliding_window": 5, "head_dim": 4}),
    "phi-3": ("phi3", {"sliding_window": 14} | rope("default", partial_rotary_factor=0.5)),
    "phi-3-short": ("phi3", longrope(64)),
    "phi-3-long": ("phi3", longrope(8)),
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder, (model_type, settings) = tmp_path_factory.mktemp("family"), FAMILIES[request.param]
    return folder, tiny.save_decoder(folder, model_type, **settings)


def reference_taps(model, tokens):
    taps, hooks = {"residual": [], "mlp": []}, []
    for layer in model.model.layers:
        norm = layer.post_attention_layernorm
        hooks.append(norm.register_forward_pre_hook(lambda _, x: taps["residual"].append(x[0])))
        hooks.append(layer.mlp.register_forward_hook(lambda _, __, y: taps["mlp"].append(y)))
    output = model(torch.tensor(tokens), output_hidden_states=True)
    for hook in hooks:
        hook.remove()
    taps = {name: [output.hidden_states[0], *layers] for name, layers in taps.items()}
    taps["hidden"] = output.hidden_states
    return output.logits.numpy(), {name: torch.stack(x).numpy() for name, x in taps.items()}


def random_prompts(*lengths):
    random = np.random.default_rng(0)
    return [[1, *range(10, 16), *random.integers(3, tiny.VOCABULARY, n)] for n in lengths]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.25)])
def test_logits_and_every_tap(family, dtype, tolerance):
    folder, reference = family
    model, tokens = jaxsep.load_model(folder, dtype), random_prompts(17, 17)
    logits, taps = reference_taps(reference, tokens)
    for tap, expected in taps.items():
        found = model.activations(tokens, tap=tap)
        assert found.hidden.dtype == dtype
        references.assert_states_close(found.hidden, expected, tolerance)
        references.assert_states_close(found.logits, logits, tolerance)
        # The worst element varies with a device's rounding. The mean does not.
        errors = np.abs(np.float32(found.hidden) - expected) / np.abs(expected).max(
            -1, keepdims=True
        )
        assert errors.mean() < 0.02


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("bfloat16", 0.4)])
def test_cached_decoding_after_a_shared_prefix(family, dtype, tolerance):
    folder, reference = family
    model, prompts = jaxsep.load_model(folder, dtype), random_prompts(3, 11, 6)
    found = run_engine(model, prompts, end_token_table(model.config), new_tokens=9, samples=1)
    for prompt, samples in zip(prompts, found, strict=True):
        for number in range(2):
            references.check_answer(reference, prompt, samples, number, tolerance, number == 0)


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


def edited(source, folder, **changes):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "'gpt2'.*Supported: llama"),
        (
            {
                "model_type": "mistral",
                "layer_types": ["full_attention"] + ["sliding_attention"] * 2,
            },
            "layer_types",
        ),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        (rope("yarn", factor=2.0), "rope_type 'yarn'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised"),
        ({"num_attention_heads": 7}, "config .* is not valid"),
        ({"num_hidden_layers": 4}, "layers.3.*is missing"),
        ({"num_hidden_layers": 2}, "layers.2.*is not expected"),
        ({"intermediate_size": 100}, r"has shape \(64, 96\), not \(64, 100\).*and 4 more"),
        ({"vocab_size": 10**9}, "does not fit the mesh 1x1"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(llama, tmp_path, changes, message):
    with pytest.raises(jaxsep.InputError, match=message):
        jaxsep.load_model(edited(llama, tmp_path, **changes))


def test_integer_weights_and_broken_files_are_refused(llama, tmp_path):
    file = edited(llama, tmp_path) / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file(
        tensors | {"lm_head.weight": np.int8(tensors["lm_head.weight"])}, file
    )
    with pytest.raises(jaxsep.InputError, match="weight is quantised"):
        jaxsep.load_model(tmp_path)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(jaxsep.InputError, match="damaged"):
        jaxsep.load_model(tmp_path)
    file.unlink()
    with pytest.raises(jaxsep.InputError, match="has no weights"):
        jaxsep.load_model(tmp_path)


def test_end_tokens_come_from_both_configs(llama, tmp_path):
    (edited(llama, tmp_path, eos_token_id=5) / "generation_config.json").write_text(
        '{"eos_token_id": [9, 7]}'
    )
    assert jaxsep.load_model(tmp_path).config.end_tokens == (5, 7, 9)
