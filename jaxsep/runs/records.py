"""A run's rows as plain records, as `jaxsep export` prints them and a data frame takes them."""

from typing import Any

from jaxsep.data.messages import as_dicts
from jaxsep.defaults import THRESHOLD
from jaxsep.runs.row import Row

_FIELDS = (
    "id",
    "task",
    "question",
    "answers",
    "prompt",
    "answer",
    "samples",
    "cluster_ids",
    "semantic_entropy",
    "correct",
)


def as_record(row: Row, by_sentence: bool) -> dict[str, Any]:
    fields = {x: getattr(row, x) for x in _FIELDS} | as_dicts(row.messages) | _marks(row)
    return fields | ({"sentences": _sentences(row)} if by_sentence else {})


def token_fields(row: Row) -> dict[str, Any]:
    """Returns the numbers for each token, under the names that saved samples have for them."""
    return {
        "answer_log_probs": row.log_probs[0],
        "answer_entropies": row.entropies[0],
        "log_probs": row.log_probs[1:],
    }


def _sentences(row: Row) -> list[dict[str, object]]:
    """A sentence's risk here is its evidence's, and `marked` is people's label."""
    return [
        {
            "text": row.answer[x["start"] : x["end"]],
            "start": x["start"],
            "end": x["end"],
            "risk": x["evidence_risk"],
            "flagged": (x["evidence_risk"] or 0) > THRESHOLD,
            "marked": x["marked"],
        }
        for x in row.sentences
    ]


def _marks(row: Row) -> dict[str, object]:
    """Says which answers were cut or refused, where the run recorded the cuts."""
    if row.truncated is None:
        return {}
    refused = [reply.is_refusal(row.question) for reply in row.replies]
    return {
        "truncated": row.truncated[0],
        "refused": refused[0],
        "truncated_samples": sum(row.truncated[1:]),
        "refused_samples": sum(refused[1:]),
    } | ({"reasoning": row.reasoning} if row.reasoning else {})
