"""From a checkpoint to a decoder. A family is a reading of its config and a table of weights."""

import dataclasses
from pathlib import Path

import numpy as np
from jax.typing import DTypeLike

from jaxsep import hosts
from jaxsep.errors import InputError
from jaxsep.models import loading, memory, sharding, weights
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, DecoderConfig
from jaxsep.models.layers import resolve_dtype
from jaxsep.models.rope import Rope
from jaxsep.models.tensor_files import list_tensors

_LAYER = "model.layers.{}."


def _llama_weights(config: DecoderConfig) -> dict[str, str | weights.Fused]:
    return {
        "embedding": "model.embed_tokens.weight",
        "blocks.{}.attention_norm": _LAYER + "input_layernorm",
        "blocks.{}.query": _LAYER + "self_attn.q_proj",
        "blocks.{}.key": _LAYER + "self_attn.k_proj",
        "blocks.{}.value": _LAYER + "self_attn.v_proj",
        "blocks.{}.output": _LAYER + "self_attn.o_proj",
        "blocks.{}.mlp_norm": _LAYER + "post_attention_layernorm",
        "blocks.{}.gate": _LAYER + "mlp.gate_proj",
        "blocks.{}.up": _LAYER + "mlp.up_proj",
        "blocks.{}.down": _LAYER + "mlp.down_proj",
        "norm": "model.norm",
        "head": "lm_head.weight",
    }


def _phi3_weights(config: DecoderConfig) -> dict[str, str | weights.Fused]:
    def split(name: str, **sizes: int) -> dict[str, weights.Fused]:
        ends = np.cumsum(list(sizes.values())).tolist()
        return {
            "blocks.{}." + part: weights.Fused(_LAYER + name, np.arange(end - size, end), ends[-1])
            for (part, size), end in zip(sizes.items(), ends, strict=True)
        }

    heads, kv = config.num_heads * config.head_dim, config.num_kv_heads * config.head_dim
    return {
        **_llama_weights(config),
        **split("self_attn.qkv_proj", query=heads, key=kv, value=kv),
        **split("mlp.gate_up_proj", gate=config.mlp_width, up=config.mlp_width),
    }


FAMILIES = {"llama": _llama_weights, "mistral": _llama_weights, "phi3": _phi3_weights}


def read_config(checkpoint: Checkpoint) -> DecoderConfig:
    config = checkpoint.config(list(FAMILIES), "a language model")
    if config.hidden_act not in ("silu", "swish"):
        raise InputError(f"hidden_act {config.hidden_act!r} is not supported. Supported: silu.")
    is_llama = config.model_type == "llama"
    window = None if is_llama else config.sliding_window
    if set(getattr(config, "layer_types", None) or ()) - {
        "sliding_attention" if window else "full_attention"
    }:
        raise InputError(
            f"{checkpoint.name} mixes kinds of attention (layer_types), which is not supported."
        )
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    ends = (config.eos_token_id, checkpoint.read_json("generation_config.json").get("eos_token_id"))
    end_tokens = [token for ids in ends if ids is not None for token in np.ravel(ids).tolist()]
    if not all(isinstance(token, int) for token in end_tokens):
        raise InputError(
            f"Expected eos_token_id of {checkpoint.name} as numbers; got {end_tokens}."
        )
    return DecoderConfig(
        vocabulary=config.vocab_size,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        num_layers=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        num_kv_heads=config.num_key_value_heads,
        head_dim=head_dim,
        context=config.max_position_embeddings,
        window=window,
        rope=Rope.from_config(config.rope_parameters, head_dim, config.max_position_embeddings),
        norm_epsilon=config.rms_norm_eps,
        attention_bias=is_llama and config.attention_bias,
        mlp_bias=is_llama and config.mlp_bias,
        tied_head=config.tie_word_embeddings,
        end_tokens=tuple(sorted(set(end_tokens))),
    )


def describe(checkpoint: Checkpoint) -> tuple[Decoder, weights.WeightTable]:
    """The model as shapes, and where the checkpoint keeps its weights."""
    config = read_config(checkpoint)
    parts = checkpoint.conversion.get("parts") or {"": list_tensors(checkpoint.weight_files())}
    stored = {name for names in parts.values() for name in names}
    if "head" in stored or "lm_head.weight" in stored:  # it is used whatever the config says
        config = dataclasses.replace(config, tied_head=False)
    names = FAMILIES[checkpoint.model_type](config)
    return Decoder(config), weights.WeightTable(names, unused=r"rotary_emb\.inv_freq$")


def load_decoder(
    checkpoint: Checkpoint, dtype: DTypeLike | None = None, devices: np.ndarray | None = None
) -> Decoder:
    """`devices` is [data, model]."""
    model, table = describe(checkpoint)
    place = None if devices is None else sharding.for_decoder(model.config, devices)
    return loading.load(model, table, checkpoint, resolve_dtype(dtype), place)


def load_model(
    name_or_folder: str | Path,
    dtype: DTypeLike | None = None,
    *,
    mesh: tuple[int, int] | None = None,
    revision: str | None = None,
) -> Decoder:
    """Loads a language model from the Hugging Face hub, a local folder or a bucket.

    Args:
        dtype: float32 or bfloat16. By default bfloat16 on accelerators and float32 on a CPU.
        mesh: (data, model): that many copies, each split over that many devices. Without it the
            model goes to the default device, from where `jax.pmap` can take it.
    """
    checkpoint, resolved = Checkpoint.open(name_or_folder, revision), resolve_dtype(dtype)
    shapes = Decoder(read_config(checkpoint))
    memory.check_fit(
        checkpoint.name,
        lambda model_devices: {"weights": memory.weight_bytes(shapes, resolved, model_devices)},
        memory.device_memory(),
        mesh or (1, 1),
    )
    return load_decoder(checkpoint, resolved, hosts.grid(*mesh) if mesh else None)
