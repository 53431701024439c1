"""Adding to a checked answer its conflicts with what the assistant said earlier in the chat."""

from collections.abc import Sequence
from typing import Any

from jaxsep.data.finished_answers import FinishedAnswer
from jaxsep.dialogue.conflicts import Case, Conflict, retrieved
from jaxsep.dialogue.memory import Memory
from jaxsep.semantics.entailment import Judge
from jaxsep.text.answers import reasoning_blanked, without_reasoning


def with_history(
    judge: Judge,
    answers: Sequence[FinishedAnswer],
    records: Sequence[dict[str, Any]],
    threshold: float,
) -> list[dict[str, Any]]:
    """Returns `check`'s records, in which each sentence has the worse of its two risks."""
    memories = {n: Memory.of(own) for n, x in enumerate(answers) if len(own := _exchanges(x)) > 1}
    cases = [Case(memory, len(memory.exchanges), []) for memory in memories.values()]
    found = dict(zip(memories, retrieved(judge, cases), strict=True))
    return [
        _joined(record, found[n][0], threshold) if n in found and _claims(memories[n]) else record
        for n, record in enumerate(records)
    ]


def _exchanges(answer: FinishedAnswer) -> list[tuple[str, str]]:
    exchanges, question = [], ""
    for role, text in answer.chat:
        question = text if role == "user" else question
        # A call to a tool is JSON, which claims nothing.
        if role == "assistant" and not text.startswith("{"):
            exchanges.append((question, without_reasoning(text)))
    return [*exchanges, (answer.question, reasoning_blanked(answer.reply.text))]


def _claims(memory: Memory) -> bool:
    """Whether the last turn claims anything, and so does one before it."""
    return 0 < memory.size_before(len(memory.exchanges)) < len(memory.claims)


def _joined(record: dict[str, Any], conflicts: list[Conflict], threshold: float) -> dict[str, Any]:
    sentences = [x | {"risk": x["risk"] or 0.0} for x in record["sentences"]]
    for strength, turn, earlier, later in conflicts:
        for own in sentences:
            if later and own["start"] <= later.start < own["end"] and strength > own["risk"]:
                own.update(risk=strength, flagged=strength > threshold)
                own.update(evidence=earlier, evidence_from=f"turn {turn}")
    checked = {"checked_against": [*record["checked_against"], "history"]}
    if record["risk"] is None and not any(own["flagged"] for own in sentences):
        return record | checked  # agreeing with itself does not make an answer safe
    return (
        record
        | checked
        | {
            "risk": max(own["risk"] for own in sentences),
            "flagged": any(own["flagged"] for own in sentences),
            "reason": None,
            "sentences": sentences,
        }
    )
