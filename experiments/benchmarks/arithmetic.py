"""The matrix products that a labelled run needed, counted from its rows. It is a lower bound."""

import jax

from jaxsep.data.questions import one_line
from jaxsep.models import deberta_loading, decoder_loading
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder
from jaxsep.ordering import shared_length
from jaxsep.runs.folder import Run
from jaxsep.runs.row import Row
from jaxsep.semantics.equivalence import as_statement


def operations(run: Run) -> float:
    """For each question. Attention, padding and a first direction that was no use are left out."""
    model, nli = (Checkpoint.open(run.manifest[role]["name"]) for role in ("model", "nli"))
    return (_generation(model, run.rows) + _entailment(nli, run.rows)) / len(run.rows)


def shared_tokens(rows: list[Row]) -> int:
    first = rows[0].prompt_tokens
    return min(shared_length(first, row.prompt_tokens) for row in rows)


def _generation(checkpoint: Checkpoint, rows: list[Row]) -> float:
    config = decoder_loading.read_config(checkpoint)
    weights = jax.tree.leaves(Decoder(config).blocks)
    blocks = sum(weight.size for weight in weights if weight.ndim == 2)
    shared = shared_tokens(rows)
    read = shared + sum(len(row.prompt_tokens) - shared for row in rows)
    fed = sum(
        len({tuple(tokens[:n]) for tokens in row.tokens for n in range(1, len(tokens))})
        for row in rows
    )
    return 2 * (blocks * (read + fed) + config.vocabulary * config.width * (len(rows) + fed))


def _entailment(checkpoint: Checkpoint, rows: list[Row]) -> float:
    config, pairs = deberta_loading.read_config(checkpoint), []
    for row in rows:
        texts = (as_statement(one_line(row.question), sample) for sample in row.samples)
        ids = dict(zip(texts, row.cluster_ids, strict=True))
        for cluster in set(ids.values()):
            founder, *others = (text for text in ids if ids[text] >= cluster)
            pairs += [(founder, x) for x in others for _ in range(1 + (ids[x] == cluster))]
    lengths = [len(checkpoint.tokenizer(*pair).input_ids) for pair in pairs]
    layer = config.width * (4 * config.width + 2 * config.mlp_width)
    # The last layer needs keys and values alone.
    each = (config.num_layers - 1) * layer + 2 * config.width**2
    return 2 * each * sum(min(length, config.context) for length in lengths)
