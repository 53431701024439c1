"""From a checkpoint to a DeBERTa classifier."""

import numpy as np
from jax.typing import DTypeLike

from jaxsep.errors import InputError
from jaxsep.models import loading, sharding, weights
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import ACTIVATIONS, Deberta, DebertaConfig
from jaxsep.models.layers import resolve_dtype

_LAYER = "deberta.encoder.layer.{}."
_ATTENTION = _LAYER + "attention.self."
_NEVER_READ = r"embeddings\.position_(ids|embeddings)"


def _v2_weights(config: DebertaConfig) -> weights.WeightTable:
    names = {
        "embedding": "deberta.embeddings.word_embeddings.weight",
        "embedding_norm": "deberta.embeddings.LayerNorm",
        "distances": "deberta.encoder.rel_embeddings.weight",
        "distance_norm": "deberta.encoder.LayerNorm",
        "convolution": "deberta.encoder.conv.conv",
        "convolution.norm": "deberta.encoder.conv.LayerNorm",
        "layers.{}.query": _ATTENTION + "query_proj",
        "layers.{}.key": _ATTENTION + "key_proj",
        "layers.{}.value": _ATTENTION + "value_proj",
        "layers.{}.distance_query": _ATTENTION + "pos_query_proj",
        "layers.{}.distance_key": _ATTENTION + "pos_key_proj",
        "layers.{}.output": _LAYER + "attention.output.dense",
        "layers.{}.attention_norm": _LAYER + "attention.output.LayerNorm",
        "layers.{}.up": _LAYER + "intermediate.dense",
        "layers.{}.down": _LAYER + "output.dense",
        "layers.{}.mlp_norm": _LAYER + "output.LayerNorm",
        "pooler": "pooler.dense",
        "classifier": "classifier",
    }
    return weights.WeightTable(names, _NEVER_READ)


def _v1_weights(config: DebertaConfig) -> weights.WeightTable:
    # One matrix holds each head's query, key and value in turn.
    rows = np.arange(3 * config.width).reshape(config.num_heads, 3, -1)
    query, key, value = (
        weights.Fused(_ATTENTION + "in_proj.weight", rows[:, part].ravel(), rows.size)
        for part in range(3)
    )
    names = {
        **_v2_weights(config).names,
        "layers.{}.query.weight": query,
        "layers.{}.key.weight": key,
        "layers.{}.value.weight": value,
        "layers.{}.query.bias": _ATTENTION + "q_bias",
        "layers.{}.value.bias": _ATTENTION + "v_bias",
        "layers.{}.distance_query": _ATTENTION + "pos_q_proj",
        "layers.{}.distance_key": _ATTENTION + "pos_proj",
    }
    # Some published v1 files carry leftovers under v2's names.
    return weights.WeightTable(
        names, _NEVER_READ + r"|self\.(pos_)?(query|key|value)_proj|^config$"
    )


FAMILIES = {"deberta": _v1_weights, "deberta-v2": _v2_weights}


def read_config(checkpoint: Checkpoint) -> DebertaConfig:
    config = checkpoint.config(list(FAMILIES), "an entailment model")
    config.pos_att_type = sorted(config.pos_att_type or [])
    implemented = {
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        "position_biased_input": False,
        "type_vocab_size": 0,
        "hidden_act": "gelu",
        "pooler_hidden_act": "gelu",
        "embedding_size": config.hidden_size,
        "talking_head": False,
        "attention_head_size": config.hidden_size // config.num_attention_heads,
    }
    for name, value in implemented.items():
        if (found := getattr(config, name, value)) != value:
            raise InputError(
                f"{checkpoint.name} sets {name} to {found!r}; only {value!r} is supported."
            )
    convolution = None
    if (size := getattr(config, "conv_kernel_size", 0)) > 0:
        convolution = size, getattr(config, "conv_groups", 1), getattr(config, "conv_act", "tanh")
        if convolution[2] not in ACTIVATIONS or config.num_hidden_layers < 2:
            raise InputError(
                f"{checkpoint.name} has a convolution with conv_act {convolution[2]!r}; only "
                f"{' and '.join(ACTIVATIONS)} are supported, in a model of two layers or more."
            )
    distance = config.max_relative_positions
    return DebertaConfig(
        vocabulary=config.vocab_size,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        num_layers=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        context=config.max_position_embeddings,
        max_distance=distance if distance > 0 else config.max_position_embeddings,
        distance_buckets=max(getattr(config, "position_buckets", 0), 0),
        norm_epsilon=config.layer_norm_eps,
        norm_distances="layer_norm" in getattr(config, "norm_rel_ebd", "").lower(),
        shared_projections=getattr(config, "share_att_key", False),
        key_bias=config.model_type != "deberta",
        convolution=convolution,
        labels=tuple(config.id2label[index] for index in range(len(config.id2label))),
    )


def describe(checkpoint: Checkpoint) -> tuple[Deberta, weights.WeightTable]:
    """The model as shapes, and where the checkpoint keeps its weights."""
    config = read_config(checkpoint)
    return Deberta(config), FAMILIES[checkpoint.model_type](config)


def load_deberta(
    checkpoint: Checkpoint, dtype: DTypeLike | None = None, devices: np.ndarray | None = None
) -> Deberta:
    place = None if devices is None else sharding.a_copy_each(devices)
    return loading.load(*describe(checkpoint), checkpoint, resolve_dtype(dtype), place)
