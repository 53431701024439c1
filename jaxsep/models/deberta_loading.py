"""From a checkpoint to a DeBERTa classifier."""

from jax.typing import DTypeLike

from jaxsep.errors import InputError
from jaxsep.models import weights
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import Deberta, DebertaConfig
from jaxsep.models.layers import resolve_dtype

_LAYER = "deberta.encoder.layer.{}."
_WEIGHTS = {
    "embedding.table": "deberta.embeddings.word_embeddings.weight",
    "embedding.norm": "deberta.embeddings.LayerNorm",
    "distances": "deberta.encoder.rel_embeddings.weight",
    "distance_norm": "deberta.encoder.LayerNorm",
    "layers.{}.query": _LAYER + "attention.self.query_proj",
    "layers.{}.key": _LAYER + "attention.self.key_proj",
    "layers.{}.value": _LAYER + "attention.self.value_proj",
    "layers.{}.distance_query": _LAYER + "attention.self.pos_query_proj",
    "layers.{}.distance_key": _LAYER + "attention.self.pos_key_proj",
    "layers.{}.output": _LAYER + "attention.output.dense",
    "layers.{}.attention_norm": _LAYER + "attention.output.LayerNorm",
    "layers.{}.up": _LAYER + "intermediate.dense",
    "layers.{}.down": _LAYER + "output.dense",
    "layers.{}.mlp_norm": _LAYER + "output.LayerNorm",
    "head.pooler": "pooler.dense",
    "head.classifier": "classifier",
}


def read_config(checkpoint: Checkpoint) -> DebertaConfig:
    config = checkpoint.config(["deberta-v2"], "an entailment model")
    config.pos_att_type = sorted(config.pos_att_type or [])
    implemented = {
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        "position_biased_input": False,
        "type_vocab_size": 0,
        "hidden_act": "gelu",
        "pooler_hidden_act": "gelu",
        "embedding_size": config.hidden_size,
        "conv_kernel_size": 0,
    }
    for name, value in implemented.items():
        if (found := getattr(config, name, value)) != value:
            raise InputError(
                f"{checkpoint.name} sets {name} to {found!r}; only {value!r} is supported."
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
        labels=tuple(config.id2label[index] for index in range(len(config.id2label))),
    )


def load_deberta(checkpoint: Checkpoint, dtype: DTypeLike | None = None) -> Deberta:
    model = Deberta(read_config(checkpoint))
    tensors = weights.list_tensors(checkpoint.weight_files())
    unused = r"embeddings\.position_(ids|embeddings)"
    return weights.fill(model, tensors, _WEIGHTS, resolve_dtype(dtype), unused)
