"""What a checkpoint's config and weights may say, and what is refused."""

import numpy as np
import pytest
import safetensors.numpy

import jaxsep
from jaxsep.models import decoder_loading
from jaxsep.models.checkpoint import Checkpoint
from tests.tiny import edited, rope


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "'gpt2'.*Supported: gemma2"),
        (
            {
                "model_type": "mixtral",
                "sliding_window": 5,
                "layer_types": ["full_attention"] + ["sliding_attention"] * 2,
            },
            "layer_types",
        ),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        (rope("dynamic", factor=2.0), "rope_type 'dynamic'"),
        (rope("default", mrope_section=[2, 2]), "mrope_section"),
        (rope("default", partial_rotary_factor=0.5), "partial_rotary_factor"),
        (rope("default", factor=8.0), "name no rope_type"),
        ({"model_type": "qwen3_moe", "decoder_sparse_step": 0}, "not valid"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "9 of 8 experts"),
        ({"is_causal": False}, "is_causal"),
        ({"model_type": "qwen3_5"}, "'qwen3_5'"),
        ({"model_type": "gemma4"}, "'gemma4'"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 3}, "'linear_attention'"),
        ({"model_type": "qwen2", "dual_chunk_attention_config": {"a": 1}}, "dual_chunk"),
        ({"model_type": "gemma2", "use_bidirectional_attention": True}, "bidirectional"),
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


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_stored_head_is_loaded_unless_it_copies_a_tied_embedding(llama, tmp_path, is_copy):
    file = edited(llama, tmp_path, tie_word_embeddings=True) / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    tensors["lm_head.weight"] = head = tensors["model.embed_tokens.weight"].copy()
    head[-1, -1] += not is_copy
    safetensors.numpy.save_file(tensors, file)
    model = jaxsep.load_model(tmp_path, "float32")
    assert (model.head is None) == is_copy
    np.testing.assert_array_equal(model.unembedding.table, head)


def test_yarn_lengthens_the_context(llama, tmp_path):
    longer = rope("yarn", factor=4.0, original_max_position_embeddings=1024)
    assert (
        decoder_loading.read_config(Checkpoint.open(edited(llama, tmp_path, **longer))).context
        == 4096
    )
